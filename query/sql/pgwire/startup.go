package pgwire

import (
	"crypto/tls"
	"errors"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/varve-cdc/varve/query/sql"
)

const scramMechanism = "SCRAM-SHA-256"

// errOnlyCanceled ends a connection that has come to cancel another's query.
var errOnlyCanceled = errors.New("the request to cancel is done")

// receiveStartup answers all that may come before the startup message.
func (c *conn) receiveStartup() (*pgproto3.StartupMessage, error) {
	isSecure := false
	for {
		message, err := c.backend.ReceiveStartupMessage()
		if err != nil {
			return nil, err
		}
		switch message := message.(type) {
		case *pgproto3.StartupMessage:
			if c.server.TLS != nil && !isSecure {
				return nil, sql.Errorf(sql.InvalidAuthorization, "the server needs TLS").WithFix("connect with sslmode=require")
			}
			return message, nil
		case *pgproto3.CancelRequest:
			c.server.cancel(message.ProcessID, message.SecretKey)
			return nil, errOnlyCanceled
		case *pgproto3.SSLRequest:
			if c.server.TLS != nil && !isSecure {
				if _, err := c.socket.Write([]byte("S")); err != nil {
					return nil, err
				}
				isSecure = true
				c.speakOver(tls.Server(c.socket, c.server.TLS))
				continue
			}
		}
		if _, err := c.socket.Write([]byte("N")); err != nil {
			return nil, err
		}
	}
}

// authenticate has the client prove that it knows the token, which never crosses the network.
func (c *conn) authenticate() error {
	refused := sql.Errorf(sql.InvalidPassword, "password authentication failed").WithFix("the password is what `varve token` prints")
	conversation := c.server.scram.NewConversation()
	answer, err := c.challenge(&pgproto3.AuthenticationSASL{AuthMechanisms: []string{scramMechanism}}, pgproto3.AuthTypeSASL)
	if err != nil {
		return err
	}
	first, ok := answer.(*pgproto3.SASLInitialResponse)
	if !ok || first.AuthMechanism != scramMechanism {
		return refused
	}
	salted, err := conversation.Step(string(first.Data))
	if err != nil {
		return refused
	}
	if answer, err = c.challenge(&pgproto3.AuthenticationSASLContinue{Data: []byte(salted)}, pgproto3.AuthTypeSASLContinue); err != nil {
		return err
	}
	proof, ok := answer.(*pgproto3.SASLResponse)
	if !ok {
		return refused
	}
	signature, err := conversation.Step(string(proof.Data))
	if err != nil || !conversation.Valid() {
		return refused
	}
	c.backend.Send(&pgproto3.AuthenticationSASLFinal{Data: []byte(signature)})
	c.backend.Send(&pgproto3.AuthenticationOk{})
	return nil
}

func (c *conn) challenge(message pgproto3.BackendMessage, authType uint32) (pgproto3.FrontendMessage, error) {
	c.backend.Send(message)
	if err := errors.Join(c.backend.Flush(), c.backend.SetAuthType(authType)); err != nil {
		return nil, err
	}
	return c.backend.Receive()
}

// negotiate tells a client that asks for more that the protocol is 3.0, with no extensions.
func (c *conn) negotiate(startup *pgproto3.StartupMessage) {
	var extensions []string
	for name := range startup.Parameters {
		if strings.HasPrefix(name, "_pq_.") {
			extensions = append(extensions, name)
			delete(startup.Parameters, name)
		}
	}
	if startup.ProtocolVersion != pgproto3.ProtocolVersion30 || extensions != nil {
		c.backend.Send(&pgproto3.NegotiateProtocolVersion{NewestMinorProtocol: pgproto3.ProtocolVersion30, UnrecognizedOptions: extensions})
	}
}

// sessionOptions reads the parameters of a startup message.
func (c *conn) sessionOptions(parameters map[string]string) sql.SessionOptions {
	options := sql.SessionOptions{
		User: parameters["user"], Target: parameters["database"], Settings: settingsIn(parameters["options"]),
		Address: c.socket.RemoteAddr().String(), ProcessID: c.processID, Notice: c.notice, Disconnect: c.disconnect,
	}
	// A client that is given no database sends the user's name.
	if options.Target == options.User && !c.server.Service.HasTarget(options.Target) {
		options.Target = ""
	}
	for name, value := range parameters {
		if name != "user" && name != "database" && name != "options" {
			options.Settings[name] = value
		}
	}
	return options
}

var (
	settingFlag = regexp.MustCompile(`(?:^|\s)(?:-c\s*|--)`)
	escaped     = regexp.MustCompile(`\\(.)`)
)

// settingsIn reads `-c name=value --name=value`. A space in a value need not be escaped, as it must be for PostgreSQL.
func settingsIn(options string) map[string]string {
	settings := map[string]string{}
	for _, setting := range settingFlag.Split(options, -1) {
		if name, value, _ := strings.Cut(strings.TrimSpace(setting), "="); name != "" {
			settings[strings.ReplaceAll(name, "-", "_")] = strings.Trim(escaped.ReplaceAllString(value, "$1"), "'")
		}
	}
	return settings
}
