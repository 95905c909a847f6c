package sqltarget_test

import (
	"database/sql"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
	"github.com/varve-cdc/varve/merge"
	tt "github.com/varve-cdc/varve/targets/internal/targettest"
	"github.com/varve-cdc/varve/targets/mysql"
	"github.com/varve-cdc/varve/targets/postgres"
	"github.com/varve-cdc/varve/targets/sqlite"
)

// store is an empty database, and a way to use it as another client would.
type store struct {
	readersKeepLocks bool // until their transactions end

	kind, address string
	db            *sql.DB
}

func newStore(t *testing.T, kind, address, driver, source string) *store {
	s := &store{kind: kind, address: address, db: tt.Must(sql.Open(driver, source))(t)}
	t.Cleanup(func() { tt.Check(t, s.db.Close()) })
	return s
}

func (s *store) connect(t *testing.T) merge.Target { return s.connectTo(t, s.address) }

func (s *store) connectTo(t *testing.T, address string) (target merge.Target) {
	t.Helper()
	switch s.kind {
	case "postgres":
		target = tt.Must(postgres.New(postgres.Options{URL: address}))(t)
	case "mysql":
		target = tt.Must(mysql.New(mysql.Options{URL: address}))(t)
	default:
		target = tt.Must(sqlite.New(sqlite.Options{Path: address}))(t)
	}
	t.Cleanup(func() { tt.Check(t, target.Close()) })
	return target
}

// spell turns PostgreSQL's names into the database's.
func (s *store) spell(statement string) string {
	switch s.kind {
	case "mysql":
		return strings.NewReplacer("_varve.", "_varve_", `"`, "`").Replace(statement)
	case "sqlite":
		return strings.NewReplacer("_varve.", "_varve_", "shop.", "shop_").Replace(statement)
	}
	return statement
}

func (s *store) exec(t *testing.T, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		tt.Must(s.db.ExecContext(t.Context(), s.spell(statement)))(t)
	}
}

// query returns the column names and then the rows, with spaces between values and semicolons between rows.
func (s *store) query(t *testing.T, query string) (string, error) {
	rows, err := s.db.QueryContext(t.Context(), s.spell(query))
	if err != nil {
		return "", err
	}
	defer rows.Close()
	columns := tt.Must(rows.Columns())(t)
	text := strings.Join(columns, " ")
	for rows.Next() {
		values := make([]any, len(columns))
		for i := range values {
			values[i] = new(sql.NullString)
		}
		tt.Check(t, rows.Scan(values...))
		text += ";"
		for _, v := range values {
			text += " " + v.(*sql.NullString).String
		}
	}
	return text, rows.Err()
}

func (s *store) expect(t *testing.T, query, want string) {
	t.Helper()
	if got := tt.Must(s.query(t, query))(t); got != want {
		t.Fatalf("%s\n got %q\nwant %q", query, got, want)
	}
}

func (s *store) expectAbsent(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		drop := map[bool]string{false: "DROP TABLE ", true: "DROP VIEW "}[strings.HasSuffix(name, "_current")]
		if _, err := s.db.ExecContext(t.Context(), s.spell(drop+name)); err == nil {
			t.Fatalf("%s exists", name)
		}
	}
}

type storeTest struct {
	name string
	run  func(*testing.T, *store)
}

// holdToContract runs the suite of all targets, then that of SQL targets, then these.
func holdToContract(t *testing.T, empty func(*testing.T) *store, refuses []tt.Limit, own ...storeTest) {
	tt.Run(t, func(t *testing.T) tt.Connect {
		s := empty(t)
		return func() merge.Target { return s.connect(t) }
	}, refuses...)
	for _, test := range append(commonTests(), own...) {
		t.Run(test.name, func(t *testing.T) { test.run(t, empty(t)) })
	}
}

func TestSQLite(t *testing.T) {
	holdToContract(t, func(t *testing.T) *store {
		path := filepath.Join(t.TempDir(), "a 100%25 #1?.db")
		return newStore(t, "sqlite", path, "sqlite", (&url.URL{Scheme: "file", Path: path}).String())
	}, []tt.Limit{tt.FarYears, tt.ColumnCase, tt.TableCase}, storeTest{"AnUnusableFileIsRefused", unusableFile},
		storeTest{"SharesDropOldVersionsSideBySide", sharedExpiry})
}

func sharedExpiry(t *testing.T, s *store) {
	tt.SharedExpiry(t, func() merge.Target { return s.connect(t) })
}

func TestPostgres(t *testing.T) {
	for _, version := range []int{14, 15} {
		t.Run(fmt.Sprint(version), func(t *testing.T) {
			// Defaults that would change what text means.
			server := testenv.Postgres(t, testenv.WithVersion(version), testenv.WithSetting("timezone", "Asia/Kolkata"),
				testenv.WithSetting("datestyle", "SQL, DMY"), testenv.WithSetting("bytea_output", "escape"),
				testenv.WithSetting("extra_float_digits", "0"))
			holdToContract(t, func(t *testing.T) *store {
				address := server.NewDatabase(t).URL
				return newStore(t, "postgres", address, "pgx", address)
			}, []tt.Limit{tt.NUL, tt.LongKeys, tt.LongNames},
				append(serverTests(), storeTest{"AWidenedViewKeepsItsGrants", viewGrants},
					storeTest{"ARewrittenTableDoesNotReadAsEmpty", rewrittenTable},
					storeTest{"SharesDropOldVersionsSideBySide", sharedExpiry})...)
		})
	}
}

func TestMySQL(t *testing.T) {
	for _, flavour := range []testenv.MySQLFlavour{testenv.MySQL8, testenv.MariaDB} {
		t.Run(string(flavour), func(t *testing.T) {
			server := testenv.MySQL(t, flavour,
				testenv.WithMySQLFlags("--sql-mode=NO_BACKSLASH_ESCAPES", "--max-allowed-packet=64M"))
			admin := server.Database("")
			limits := []tt.Limit{tt.NonFinite, tt.InfiniteTimes, tt.FarYears, tt.LongKeys, tt.LongNames, tt.ColumnCase}
			if flavour == testenv.MariaDB {
				limits = append(limits, tt.NegativeZero)
			}
			holdToContract(t, func(t *testing.T) *store {
				for _, row := range admin.Query(t,
					"SHOW DATABASES WHERE `Database` NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')") {
					admin.Exec(t, "DROP DATABASE `"+row[0]+"`") // namespaces are the server's
				}
				db := server.NewDatabase(t)
				u := tt.Must(url.Parse(db.URL))(t)
				s := newStore(t, "mysql", db.URL, "mysql", fmt.Sprintf("%s@tcp(%s)%s", u.User, u.Host, u.Path))
				s.readersKeepLocks = flavour == testenv.MariaDB
				return s
			}, limits,
				append(serverTests(), storeTest{"TheURLsDatabaseHasTheBookkeeping", homeDatabase},
					storeTest{"ARowAboveThePacketLimitIsRefused", packetLimit})...)
		})
	}
}
