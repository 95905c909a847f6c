package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

const rdsTable = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a');"

func TestPostgresTakesIAMTokensAsSourceTargetAndCatalog(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, testenv.WithHBA("host all iam 127.0.0.1/32 trust"))
	rds := testenv.PostgresRDS(t, server)
	source, target := server.NewDatabase(t), server.NewDatabase(t)
	source.Exec(t, rdsTable+"CREATE ROLE iam LOGIN SUPERUSER")
	address := func(db *testenv.Database) string {
		return fmt.Sprintf("postgres://iam@%s/%s?auth=aws-iam", rds.Address, db.Name)
	}
	p := testenv.NewPipeline(t, fmt.Sprintf(`
name: shop
listen: 127.0.0.1:0
sources:
  db: {type: postgres, url: %q}
targets:
  copy: {type: postgres, url: %q}
  lake: {type: iceberg, warehouse: ./lake, catalog: {type: sql, uri: %[2]q}}
flows:
  history: {from: db.public.t, into: [copy.shop, lake], trigger: 100ms, auto_cdc: {}}
`, address(source), address(target)))
	followWithTokens(t, p, rds, func(t testing.TB, sql string) { source.Exec(t, sql) }, "shop.t", `GRANT rds_iam TO "iam"`)
}

func TestMySQLTakesIAMTokensAsSourceAndTarget(t *testing.T) {
	t.Parallel()
	server := testenv.MySQL(t, testenv.MySQL8)
	rds := testenv.MySQLRDS(t, server)
	source, target := server.NewDatabase(t), server.NewDatabase(t)
	source.Exec(t, rdsTable+"CREATE USER iam; GRANT ALL ON *.* TO iam")
	address := func(db *testenv.MySQLDatabase) string {
		return fmt.Sprintf("mysql://iam@%s/%s?auth=aws-iam", rds.Address, db.Name)
	}
	p := testenv.NewPipeline(t, fmt.Sprintf(`
name: shop
listen: 127.0.0.1:0
sources:
  db: {type: mysql, url: %q}
targets:
  copy: {type: mysql, url: %q}
flows:
  history: {from: db.%s.t, into: copy.shop, trigger: 100ms, auto_cdc: {}}
`, address(source), address(target), source.Name))
	followWithTokens(t, p, rds, source.Exec, "shop.t", "AWSAuthenticationPlugin")
}

// followWithTokens runs a pipeline through a lost connection, and then with a key that the server does not know.
func followWithTokens(
	t *testing.T, p *testenv.Pipeline, rds *testenv.RDSServer, exec func(testing.TB, string), table, statement string,
) {
	p.Env = append(p.Env, rds.Env...)
	p.Run(t, "run", "--once")
	daemon := p.Start(t, "run")
	awaitValue := func(value string) {
		exec(t, "UPDATE t SET v = '"+value+"'")
		daemon.Await(t, "the update", func() bool { return p.Rows(t, "query", table)[0].Text("v") == value })
	}
	awaitValue("b")

	// Nothing but the daemon connects during this wait, so it is the daemon that signs again.
	earlier := rds.NewestToken()
	daemon.Await(t, "a new token", func() bool {
		if rds.NewestToken() > earlier {
			return true
		}
		rds.Disconnect()
		return false
	})
	awaitValue("c")
	daemon.Stop(t)
	if strings.Contains(daemon.Log(), "X-Amz") {
		t.Errorf("the log has a token:\n%s", daemon.Log())
	}

	p.Env = append(p.Env, "AWS_SECRET_ACCESS_KEY=another")
	p.Fails(t, 1, []string{"rds-db:connect", statement}, "run", "--once")
	p.Fails(t, 1, []string{"rds-db:connect", statement}, "query", table)
}

func TestAnIAMTokenIsNeverSentWithoutTLS(t *testing.T) {
	t.Parallel()
	postgres := testenv.Postgres(t, testenv.WithHBA("host all iam 127.0.0.1/32 password"))
	mariaDB := testenv.MySQL(t, testenv.MariaDB)
	for address, refusal := range map[string]string{
		"postgres://iam@" + postgres.Address() + "/shop?auth=aws-iam":                 "refused TLS",
		"postgres://iam@" + postgres.Address() + "/shop?auth=aws-iam&sslmode=disable": "only sent over TLS",
		"mysql://iam@" + mariaDB.Address() + "/shop?auth=aws-iam":                     "does not support TLS",
		"mysql://iam@" + mariaDB.Address() + "/shop?auth=aws-iam&tls=disabled":        "only sent over TLS",
	} {
		kind, _, _ := strings.Cut(address, ":")
		p := testenv.NewPipeline(t, fmt.Sprintf(`
name: shop
sources: {db: {type: %s, url: %q}}
targets: {lake: {type: iceberg, warehouse: ./lake}}
flows: {history: {from: db.shop.t, into: lake, auto_cdc: {}}}
`, kind, address))
		p.Env = append(p.Env, "AWS_REGION=eu-north-1")
		if result := p.Try(t, "run", "--once"); !strings.Contains(result.Stderr, refusal) {
			t.Errorf("%s gives %s", address, result.Stderr)
		}
	}
}
