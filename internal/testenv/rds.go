package testenv

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/jackc/pgx/v5/pgproto3"
)

// RDSServer stands before a real database as Amazon RDS does for IAM logins. It asks for TLS and a token,
// checks the token's signature by its own code, and then lets the user in. The database must need no password of that user.
type RDSServer struct {
	// Address is host:port.
	Address string

	// Env has the AWS settings whose tokens it takes.
	Env []string

	tls *tls.Config

	mu      sync.Mutex
	newest  string
	clients []net.Conn
}

const (
	rdsSecret = "rds-test-secret"
	rdsRegion = "eu-north-1"
)

// PostgresRDS stands before a PostgreSQL server.
func PostgresRDS(t testing.TB, server *PostgresServer) *RDSServer {
	return startRDS(t, server.Address(), (*RDSServer).admitToPostgres)
}

// MySQLRDS stands before a MySQL server.
func MySQLRDS(t testing.TB, server *MySQLServer) *RDSServer {
	return startRDS(t, server.Address(), (*RDSServer).admitToMySQL)
}

// rdsLogin conducts a login, and returns the client's connection with TLS around it.
type rdsLogin func(s *RDSServer, client, database net.Conn) (net.Conn, error)

func startRDS(t testing.TB, database string, login rdsLogin) *RDSServer {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &RDSServer{
		Address: listener.Addr().String(),
		Env:     []string{"AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=" + rdsSecret, "AWS_REGION=" + rdsRegion},
		tls:     &tls.Config{Certificates: []tls.Certificate{Certificate(t, t.TempDir())}, MinVersion: tls.VersionTLS12},
	}
	t.Cleanup(func() {
		_ = listener.Close()
		s.Disconnect()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			s.mu.Lock()
			s.clients = append(s.clients, client)
			s.mu.Unlock()
			go s.relay(t, client, database, login)
		}
	}()
	return s
}

func (s *RDSServer) relay(t testing.TB, client net.Conn, address string, login rdsLogin) {
	defer func() { _ = client.Close() }()
	database, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
	if err != nil {
		return
	}
	defer func() { _ = database.Close() }()
	secured, err := login(s, client, database)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(database, secured)
		_ = database.Close()
	}()
	_, _ = io.Copy(secured, database)
}

// Disconnect ends every connection.
func (s *RDSServer) Disconnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, client := range s.clients {
		_ = client.Close()
	}
	s.clients = nil
}

// NewestToken returns when the newest token that it took was signed, as text that sorts.
func (s *RDSServer) NewestToken() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newest
}

// accepts checks a token as AWS's Signature Version 4 describes for a presigned URL.
func (s *RDSServer) accepts(user, token string) bool {
	endpoint, query, _ := strings.Cut(token, "?")
	parameters, err := url.ParseQuery(query)
	if err != nil || strings.TrimSuffix(endpoint, "/") != s.Address ||
		parameters.Get("Action") != "connect" || parameters.Get("DBUser") != user {
		return false
	}
	signature := parameters.Get("X-Amz-Signature")
	parameters.Del("X-Amz-Signature")
	signedAt := parameters.Get("X-Amz-Date")
	day, _, _ := strings.Cut(signedAt, "T")
	scope := []string{day, rdsRegion, "rds-db", "aws4_request"}
	request := fmt.Sprintf("GET\n/\n%s\nhost:%s\n\nhost\n%x", parameters.Encode(), s.Address, sha256.Sum256(nil))
	toSign := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", signedAt, strings.Join(scope, "/"), sha256.Sum256([]byte(request)))
	key := []byte("AWS4" + rdsSecret)
	for _, part := range append(scope, toSign) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	if hex.EncodeToString(key) != signature {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.newest = max(s.newest, signedAt)
	return true
}

var errNoLogin = errors.New("the client has not logged in")

func (s *RDSServer) admitToPostgres(client, database net.Conn) (net.Conn, error) {
	first, err := pgproto3.NewBackend(client, client).ReceiveStartupMessage()
	if _, asksForTLS := first.(*pgproto3.SSLRequest); !asksForTLS {
		return nil, errors.Join(err, errNoLogin)
	}
	if _, err := client.Write([]byte("S")); err != nil {
		return nil, err
	}
	secured := tls.Server(client, s.tls)
	backend := pgproto3.NewBackend(secured, secured)
	opening, err := backend.ReceiveStartupMessage()
	if err != nil {
		return nil, err
	}
	forwarded, err := opening.Encode(nil)
	if err != nil {
		return nil, err
	}
	if startup, ok := opening.(*pgproto3.StartupMessage); ok { // A request to cancel needs no login.
		if err := s.askPostgresClient(backend, startup.Parameters["user"]); err != nil {
			return nil, err
		}
	}
	_, err = database.Write(forwarded)
	return secured, err
}

func (s *RDSServer) askPostgresClient(backend *pgproto3.Backend, user string) error {
	backend.Send(&pgproto3.AuthenticationCleartextPassword{})
	if err := backend.Flush(); err != nil {
		return err
	}
	answer, err := backend.Receive()
	if password, ok := answer.(*pgproto3.PasswordMessage); ok && s.accepts(user, password.Password) {
		return nil
	}
	backend.Send(&pgproto3.ErrorResponse{Severity: "FATAL", Code: "28000", Message: "PAM authentication failed"})
	return errors.Join(err, backend.Flush(), errNoLogin)
}

// admitToMySQL passes on the database's greeting, and the client's answer to it less its TLS and its password.
func (s *RDSServer) admitToMySQL(client, database net.Conn) (net.Conn, error) {
	// A greeting has its capabilities this far after the server's version. An answer has its user's name at userAt.
	const capabilitiesAfter, userAt = 14, 32
	greeting, err := readPacket(database)
	if err != nil {
		return nil, err
	}
	capabilities := greeting[bytes.IndexByte(greeting, 0)+capabilitiesAfter:]
	binary.LittleEndian.PutUint16(capabilities, binary.LittleEndian.Uint16(capabilities)|uint16(mysql.CLIENT_SSL))
	if request, err := exchangePacket(client, 0, greeting); len(request) != userAt {
		return nil, errors.Join(err, errNoLogin)
	}
	secured := tls.Server(client, s.tls)
	answer, err := readPacket(secured)
	if err != nil {
		return nil, err
	}
	user, rest, _ := bytes.Cut(answer[userAt:], []byte{0})
	token, err := exchangePacket(secured, 3, []byte("\xfe"+mysql.AUTH_CLEAR_PASSWORD+"\x00"))
	if err != nil {
		return nil, err
	}
	if !s.accepts(string(user), strings.TrimSuffix(string(token), "\x00")) {
		refusal := binary.LittleEndian.AppendUint16([]byte{mysql.ERR_HEADER}, mysql.ER_ACCESS_DENIED_ERROR)
		return nil, errors.Join(writePacket(secured, 5, append(refusal, "#28000Access denied"...)), errNoLogin)
	}
	binary.LittleEndian.PutUint32(answer, binary.LittleEndian.Uint32(answer)&^mysql.CLIENT_SSL)
	afterPassword := rest[1+rest[0]:]
	verdict, err := exchangePacket(database, 1, slices.Concat(answer[:userAt], user, []byte{0, 0}, afterPassword))
	if err != nil {
		return nil, err
	}
	return secured, writePacket(secured, 5, verdict)
}

func exchangePacket(conn net.Conn, sequence byte, payload []byte) ([]byte, error) {
	if err := writePacket(conn, sequence, payload); err != nil {
		return nil, err
	}
	return readPacket(conn)
}

func writePacket(conn net.Conn, sequence byte, payload []byte) error {
	header := binary.LittleEndian.AppendUint32(nil, uint32(len(payload)))
	header[3] = sequence
	_, err := conn.Write(append(header, payload...))
	return err
}

func readPacket(conn net.Conn) ([]byte, error) {
	header := make([]byte, 4)
	if _, err := io.ReadFull(conn, header); err != nil {
		return nil, err
	}
	header[3] = 0
	payload := make([]byte, binary.LittleEndian.Uint32(header))
	_, err := io.ReadFull(conn, payload)
	return payload, err
}
