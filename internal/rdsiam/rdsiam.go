// Package rdsiam logs in to Amazon RDS and Aurora with AWS's credentials in place of a password.
package rdsiam

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/rds/auth"
	"github.com/aws/smithy-go/logging"

	"github.com/varve-cdc/varve/internal/fault"
)

const (
	// Parameter is the part of a database's URL that asks for this login.
	Parameter = "auth"

	// Method is the one value that Parameter takes.
	Method = "aws-iam"
)

// Login makes the passwords of one user at one server.
type Login struct {
	endpoint, user, region string
	credentials            aws.CredentialsProvider
}

// New returns the login that a URL's Parameter asks for. The endpoint is a host and a port.
func New(method, endpoint, user string) (*Login, error) {
	if method != Method {
		return nil, fault.Errorf("%s=%q is not a way to log in", Parameter, method).
			Fix("write %s=%s, or leave it out to use a password", Parameter, Method)
	}
	found, err := config.LoadDefaultConfig(context.Background(), config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fault.Errorf("cannot read AWS's configuration: %w", err).Fix("correct AWS_PROFILE, or that profile")
	}
	region := cmp.Or(regionOf(endpoint), found.Region)
	if region == "" {
		return nil, fault.Errorf("the name of %s does not show its region", endpoint).Fix("set AWS_REGION")
	}
	return &Login{endpoint: endpoint, user: user, region: region, credentials: found.Credentials}, nil
}

// regionOf reads a name such as shop.c1a2b3.eu-west-1.rds.amazonaws.com. It returns "" for any other.
func regionOf(endpoint string) string {
	if name, _, found := strings.Cut(endpoint, ".rds.amazonaws.com:"); found {
		return name[strings.LastIndex(name, ".")+1:]
	}
	return ""
}

// Password returns a signed token. The server takes it for 15 minutes, so each connection needs a new one.
func (l *Login) Password(ctx context.Context) (string, error) {
	token, err := auth.BuildAuthToken(ctx, l.endpoint, l.region, l.user, l.credentials)
	if err != nil {
		return "", fault.Transient(fault.Errorf("cannot get AWS credentials for %s: %w", l.endpoint, err).
			Fix("give this machine a role, or set AWS_PROFILE"))
	}
	return token, nil
}

// Fix says what to do when the server refuses a token. The statement lets the user log in with one.
func (l *Login) Fix(statement string) string {
	return fmt.Sprintf("allow rds-db:connect for the database user %s in %s, turn on the server's IAM authentication, "+
		"and run: %s", l.user, l.region, statement)
}
