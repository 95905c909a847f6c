package pgurl

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/rdsiam"
)

// Server is a parsed URL. Its settings may be changed until the first connection.
type Server struct {
	*pgx.ConnConfig
	iam *rdsiam.Login // It is nil where the user has a password.
}

// Endpoint returns host:port.
func (s *Server) Endpoint() string { return net.JoinHostPort(s.Host, strconv.Itoa(int(s.Port))) }

func (s *Server) chooseLogin() (err error) {
	method, given := s.RuntimeParams[rdsiam.Parameter]
	if !given {
		return nil
	}
	delete(s.RuntimeParams, rdsiam.Parameter)
	if s.iam, err = rdsiam.New(method, s.Endpoint(), s.User); err != nil {
		return err
	}
	if s.TLSConfig == nil {
		return fault.Errorf("an IAM token is only sent over TLS").Fix("set sslmode=verify-full, or require")
	}
	isElsewhere := func(other *pgconn.FallbackConfig) bool { return other.Host != s.Host || other.Port != s.Port }
	if slices.ContainsFunc(s.Fallbacks, isElsewhere) {
		return fault.Errorf("an IAM token is for one host").Fix("name only the cluster's endpoint")
	}
	s.Fallbacks = nil // These would go on without TLS.
	return nil
}

// Login returns the settings for one new connection.
func (s *Server) Login(ctx context.Context) (*pgx.ConnConfig, error) {
	config := s.Copy()
	return config, s.sign(ctx, config)
}

// OpenDB returns a pool of connections. It does not connect yet.
func (s *Server) OpenDB() *sql.DB {
	return stdlib.OpenDB(*s.ConnConfig, stdlib.OptionBeforeConnect(s.sign))
}

func (s *Server) sign(ctx context.Context, config *pgx.ConnConfig) (err error) {
	if s.iam != nil {
		config.Password, err = s.iam.Password(ctx)
	}
	return err
}

// TokenFix returns what to do about an error that is the server's refusal of an IAM token, and otherwise "".
func (s *Server) TokenFix(err error) string {
	const badAuthorization, badPassword = "28000", "28P01"
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if s.iam == nil || !ok || refusal.Code != badAuthorization && refusal.Code != badPassword {
		return ""
	}
	return s.iam.Fix("GRANT rds_iam TO " + pgx.Identifier{s.User}.Sanitize() + ";")
}
