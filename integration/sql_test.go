package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/varve-cdc/varve/internal/testenv"
)

const (
	sqlToken  = "a-token-for-the-tests"
	sqlListen = `listen: {address: "127.0.0.1:0", sql: "127.0.0.1:0", token: ` + sqlToken + `}`

	// sqlShop is the small shop that most tests of SQL ask about.
	sqlShop = `CREATE TABLE users (id int PRIMARY KEY, name text, city text);
		CREATE TABLE orders (id bigint PRIMARY KEY, user_id int, total numeric(12,2), placed timestamptz);
		INSERT INTO users VALUES (1, 'Ada', 'Oslo'), (2, 'O''Neil', 'Cork');
		INSERT INTO orders SELECT n, 1 + n % 2, n * 1.25, '2026-01-01Z' FROM generate_series(1, 5) n`
)

// newSQLFlow is a pgFlow that runs the binary which has SQL.
func newSQLFlow(t *testing.T, db *testenv.Database, options pgOptions) *pgFlow {
	f := newPGFlow(t, db, "")
	f.Binary = testenv.VarveWithSQL(t)
	options.top += "\n" + sqlListen
	f.configure(options)
	return f
}

// openSQLShop captures sqlShop and then a change of it, and returns an instant between the two.
func openSQLShop(t *testing.T, options pgOptions) (f *pgFlow, then string) {
	f = newSQLFlow(t, testenv.Postgres(t).NewDatabase(t), options)
	f.sync(sqlShop)
	then = instantText(f.clock())
	f.sync("UPDATE users SET city = 'Lisbon' WHERE id = 1; UPDATE orders SET total = 10 WHERE id = 2")
	return f, then
}

func instantText(at time.Time) string { return at.UTC().Format("2006-01-02T15:04:05.000000Z") }

// sqlServer is a process that has a SQL port.
type sqlServer struct {
	*served
	address string
}

// serveSQL starts `varve serve` or `varve run`.
func serveSQL(t *testing.T, p *testenv.Pipeline, command string) *sqlServer {
	t.Helper()
	s := &sqlServer{served: &served{Process: p.Start(t, command), t: t, client: http.DefaultClient, token: sqlToken}}
	addresses := regexp.MustCompile(`(?s)address=(\S+).*url=(\S+)\n`)
	s.Await(t, "the server to log its addresses", func() bool { return addresses.MatchString(s.Log()) })
	found := addresses.FindStringSubmatch(s.Log())
	s.address, s.url = found[1], found[2]
	return s
}

// urlOf takes a target's name, and parameters of the connection as a name and then its value.
func (s *sqlServer) urlOf(database string, parameters ...string) string {
	values := url.Values{}
	for i := 0; i < len(parameters); i += 2 {
		values.Set(parameters[i], parameters[i+1])
	}
	return strings.TrimSuffix(fmt.Sprintf("postgres://analyst:%s@%s/%s?%s",
		sqlToken, s.address, database, strings.ReplaceAll(values.Encode(), "+", "%20")), "?")
}

// sqlClient is a connection to Varve or to PostgreSQL.
type sqlClient struct {
	*pgx.Conn
	t       *testing.T
	notices []string
}

func connectSQL(t *testing.T, url string) *sqlClient {
	t.Helper()
	c := &sqlClient{t: t}
	options, err := pgx.ParseConfig(url)
	guaranteeCheck(t, err)
	options.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) { c.notices = append(c.notices, notice.Message) }
	c.Conn, err = pgx.ConnectConfig(t.Context(), options)
	guaranteeCheck(t, err)
	t.Cleanup(func() { _ = c.Close(context.Background()) })
	return c
}

// try returns the last statement's result, in text.
func (c *sqlClient) try(statements string) (*pgconn.Result, error) {
	results, err := c.PgConn().Exec(c.t.Context(), statements).ReadAll()
	if err != nil {
		return nil, err
	}
	return results[len(results)-1], nil
}

// text returns a result with a space between values, and "; " between rows.
func (c *sqlClient) text(statements string) string {
	c.t.Helper()
	result, err := c.try(statements)
	if err != nil {
		c.t.Fatalf("%s: %v", statements, err)
	}
	return resultText(result)
}

func resultText(result *pgconn.Result) string {
	var rows []string
	for _, row := range result.Rows {
		var values []string
		for _, value := range row {
			if value == nil {
				value = []byte("NULL")
			}
			values = append(values, string(value))
		}
		rows = append(rows, strings.Join(values, " "))
	}
	return strings.Join(rows, "; ")
}

func (c *sqlClient) expect(statements, want string) {
	c.t.Helper()
	if got := c.text(statements); got != want {
		c.t.Errorf("%s gave %q, want %q", statements, got, want)
	}
}

func (c *sqlClient) refuses(statements, sqlState string) pgconn.PgError {
	c.t.Helper()
	_, err := c.try(statements)
	return wantSQLState(c.t, statements, err, sqlState)
}

func wantSQLState(t *testing.T, what string, err error, sqlState string) pgconn.PgError {
	t.Helper()
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || refusal.Code != sqlState {
		t.Errorf("%s ended with %v, want SQLSTATE %s", what, err, sqlState)
		return pgconn.PgError{}
	}
	return *refusal
}
