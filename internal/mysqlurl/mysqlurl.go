// Package mysqlurl reads the URL of a MySQL or MariaDB server, for sources and targets alike.
package mysqlurl

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/rdsiam"
)

// Address is a parsed URL. Its String holds no secret.
type Address struct {
	User     string
	Database string // may be empty; no connection starts in it
	Host     string // with the port
	Password string
	TLS      *tls.Config
	Optional bool // whether a server without TLS will do

	iam *rdsiam.Login // It is nil where the user has a password.
}

// Parse reads mysql://user:password@host:port/database?tls=mode. A password
// that is left out comes from MYSQL_PWD, as for the server's own client. Errors call the URL what.
func Parse(what, text string) (*Address, error) {
	const form = "write it as mysql://user:password@host:3306/database, and percent-encode any of @ : " +
		"/ ? # %% in the password"
	// The parser's own error quotes the URL, and so the password.
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "mysql" && u.Scheme != "mariadb" || u.Hostname() == "" || u.User.Username() == "" ||
		u.Fragment != "" || strings.Contains(u.Path+u.RawQuery, "@") {
		return nil, fault.Usage("%s is not a MySQL URL with a user and a host", what).
			Fix(form)
	}
	parameters, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, fault.Usage("the parameters of %s cannot be read", what).Fix(form)
	}
	a := &Address{
		User:     u.User.Username(),
		Host:     net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306")),
		Database: strings.TrimPrefix(u.Path, "/"),
	}
	var given bool
	if a.Password, given = u.User.Password(); !given {
		a.Password = os.Getenv("MYSQL_PWD")
	}
	if err := a.configureTLS(u.Hostname(), parameters); err != nil {
		return nil, fault.Usage("%s: %w", what, err)
	}
	if err := a.chooseLogin(parameters); err != nil {
		return nil, fault.Usage("%s: %w", what, err)
	}
	return a, nil
}

func (a *Address) chooseLogin(parameters url.Values) (err error) {
	if !parameters.Has(rdsiam.Parameter) {
		return nil
	}
	if a.iam, err = rdsiam.New(parameters.Get(rdsiam.Parameter), a.Host, a.User); err != nil {
		return err
	}
	if a.TLS == nil {
		return fault.Errorf("an IAM token is only sent over TLS").Fix("set tls=verify-full, or required")
	}
	a.Optional = false
	return nil
}

// UsesIAM reports whether the user logs in with a token, which the server asks for as clear text.
func (a *Address) UsesIAM() bool { return a.iam != nil }

// Secret returns the password for one new connection.
func (a *Address) Secret(ctx context.Context) (string, error) {
	if a.iam == nil {
		return a.Password, nil
	}
	return a.iam.Password(ctx)
}

// TokenFix returns what to do when the server refuses an IAM token. It is "" where the user has a password.
func (a *Address) TokenFix() string {
	if a.iam == nil {
		return ""
	}
	user := "`" + strings.ReplaceAll(a.User, "`", "``") + "`"
	return a.iam.Fix("ALTER USER " + user + " IDENTIFIED WITH AWSAuthenticationPlugin AS 'RDS';")
}

// String returns user@host:port.
func (a *Address) String() string { return a.User + "@" + a.Host }

func (a *Address) configureTLS(host string, parameters url.Values) error {
	for name := range parameters {
		if !slices.Contains([]string{"tls", "tls-ca", "tls-cert", "tls-key", rdsiam.Parameter}, name) {
			return fault.Errorf("%q is not a parameter", name).
				Fix("use tls, tls-ca, tls-cert, tls-key or %s", rdsiam.Parameter)
		}
	}
	config := &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}
	if err := loadCertificates(config, parameters); err != nil {
		return err
	}
	mode := parameters.Get("tls")
	switch {
	case mode == "" && config.RootCAs != nil:
		mode = "verify-full"
	case mode == "":
		mode = "preferred"
	}
	switch mode {
	case "disabled", "false":
		return nil
	case "preferred":
		config.InsecureSkipVerify = true
		a.Optional = true
	case "required", "skip-verify":
		config.InsecureSkipVerify = true
	case "verify-ca":
		config.InsecureSkipVerify, config.VerifyConnection = true, verifyChain(config.RootCAs)
	case "verify-full", "true":
	default:
		return fault.Errorf("tls=%q is not a mode", mode).
			Fix("use disabled, preferred, required, verify-ca or verify-full")
	}
	a.TLS = config
	return nil
}

func loadCertificates(config *tls.Config, parameters url.Values) error {
	if path := parameters.Get("tls-ca"); path != "" {
		pem, err := os.ReadFile(path)
		if err != nil {
			return fmt.Errorf("read tls-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return fault.Errorf("%s holds no certificate", path).Fix("give tls-ca a PEM file")
		}
	}
	if parameters.Has("tls-cert") || parameters.Has("tls-key") {
		pair, err := tls.LoadX509KeyPair(parameters.Get("tls-cert"), parameters.Get("tls-key"))
		if err != nil {
			return fmt.Errorf("read tls-cert and tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return nil
}

// verifyChain checks who signed the server's certificate, but not whom it names.
func verifyChain(roots *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		if len(state.PeerCertificates) == 0 {
			return errors.New("the server sent no certificate")
		}
		options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
		for _, c := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(c)
		}
		_, err := state.PeerCertificates[0].Verify(options)
		return err
	}
}
