package integration

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

func TestScriptsRunAsSparksDo(t *testing.T) {
	t.Parallel()
	f, then := openSQLShop(t, pgOptions{})
	for _, c := range []struct {
		name, script string
		status       int
		want         string // what the one column v has, and then what the error says
	}{
		{"loops and jumps", `BEGIN
			DECLARE n, total INT DEFAULT 0;
			rounds: WHILE true DO
				SET n = n + 1;
				IF n % 2 = 0 THEN ITERATE rounds; ELSEIF n > 5 THEN LEAVE rounds; ELSE SET VAR total = total + n; END IF;
			END WHILE rounds;
			REPEAT SET total = total * 10; UNTIL total > 500 END REPEAT;
			once: LOOP LEAVE once; END LOOP;
			CASE total WHEN 90 THEN SELECT 'no' AS v; WHEN 900 THEN SELECT CASE WHEN n = 7 THEN total END AS v; END CASE;
		END`, 0, "900"},
		{"a column goes before a variable, and an inner variable before an outer", `outside: BEGIN
			DECLARE name = 'it''s'; DECLARE most DEFAULT 1;
			SELECT name || outside.name AS v FROM users WHERE id = most LIMIT most;
			BEGIN DECLARE name = 'inner'; SELECT name AS v; END;
			FOR u AS SELECT id, city FROM users ORDER BY id DO SELECT u.city || id || name AS v; END FOR;
		END`, 0, "Adait's inner Lisbon1it's Cork2it's"},
		{"variables keep their types, and choose instants", `
			DECLARE earlier TIMESTAMPTZ DEFAULT '` + then + `'; DECLARE spent DECIMAL(10,1); DECLARE orders BIGINT;
			SET (spent, orders) = (SELECT sum(total), count(*) FROM as_of('orders', earlier));
			SET varve.as_of = earlier;
			SELECT spent || '/' || orders || city AS v FROM users WHERE id = 1`, 0, "18.8/5Oslo"},
		{"handlers", `BEGIN
			DECLARE stale CONDITION FOR SQLSTATE '45001';
			DECLARE CONTINUE HANDLER FOR SQLEXCEPTION SELECT 'any' AS v;
			BEGIN
				DECLARE EXIT HANDLER FOR stale, SQLSTATE '22012' BEGIN SELECT 'exit' AS v; END;
				FROM nothing;
				WHILE true DO SELECT 1 / 0; END WHILE;
				SELECT 'not reached' AS v;
			END;
			BEGIN DECLARE EXIT HANDLER FOR stale RESIGNAL; SIGNAL stale; END;
			SELECT 'end' AS v;
		END`, 0, "any exit any end"},
		{"a check that fails", `BEGIN
			DECLARE large = (SELECT count(*) FROM orders WHERE total > 6);
			IF large > 0 THEN SIGNAL SQLSTATE '42000' SET MESSAGE_TEXT = large || ' orders are too large'; END IF;
			SELECT 'not reached' AS v;
		END`, 1, "check.sql:3:22: 2 orders are too large (SQLSTATE 42000)"},
		{"nothing runs before a mistake in the script", "SELECT 1 AS v;\nBEGIN IF true THEN SELECT 2 AS v; END WHILE; END", 2,
			`check.sql:2:35: syntax error at or near "END"`},
		{"a mistake within an expression", "DECLARE n = 1;\r\nWHILE n < m DO SET n = 2; END WHILE", 2, "check.sql:2:11: "},
	} {
		f.Write(t, "check.sql", "\ufeff"+c.script)
		r := f.Try(t, "sql", "-f", "check.sql", "--format", "csv")
		got := strings.Join(strings.Fields(regexp.MustCompile(`(?m)^v\r?$`).ReplaceAllString(r.Stdout, "")), " ")
		if r.Status != c.status || c.status == 0 && got != c.want || c.status != 0 && (got != "" || !strings.Contains(r.Stderr, c.want)) {
			t.Errorf("%s: status %d, %q, %s", c.name, r.Status, got, r.Stderr)
		}
	}
}

// With cgo, Pebble takes its memory from C. Its files must be the same.
func TestTheBuildsWithAndWithoutSQLShareTheirState(t *testing.T) {
	t.Parallel()
	p := testenv.NewPipeline(t, `name: feed
sources: {feed: {type: file, path: ./in/*.csv, columns: {id: int, v: string, seq: int}}}
targets: {lake: {type: iceberg, warehouse: ./warehouse}}
flows: {history: {from: feed, into: lake.main.t, auto_cdc: {keys: [id], sequence_by: [seq]}}}`)
	// A late event finds its place only through the state, which a feed's table cannot give back.
	for i, event := range []string{"1,a,10", "1,a,30", "1,b,20", "1,c,25"} {
		p.Binary = []string{testenv.Varve(t), testenv.VarveWithSQL(t)}[i%2]
		p.Write(t, "in/"+event+".csv", "id,v,seq\n"+event+"\n")
		p.Run(t, "run", "--once")
	}
	p.Fails(t, 0, []string{"a10 b20 c25 a30"}, "sql", "SELECT string_agg(v || __START_AT, ' ' ORDER BY __START_AT) FROM t__history")
	p.Binary = ""
	p.Fails(t, 1, []string{"has no SQL", "CGO_ENABLED=1 go install"}, "sql", "FROM t")
}

func TestAProgramThatImportsTheEngineLinksNoDuckDB(t *testing.T) {
	t.Parallel()
	linksDuckDB := func(program string) bool {
		list := exec.CommandContext(t.Context(), "go", "list", "-deps", program)
		list.Env = append(list.Environ(), "CGO_ENABLED=1")
		packages, err := list.Output()
		guaranteeCheck(t, err)
		return strings.Contains(string(packages), "duckdb")
	}
	if linksDuckDB("../engine") || !linksDuckDB("../cmd/varve") {
		t.Error("only cmd/varve is to link DuckDB")
	}
}

func TestTheDemoEndsWithAJoinAtTwoInstants(t *testing.T) {
	t.Parallel()
	p := testenv.NewPipeline(t, "")
	p.Binary = testenv.VarveWithSQL(t)
	r := p.Run(t, "demo", "--no-postgres")
	if !regexp.MustCompile(`(?s)sql --as-of.*Ada +Oslo +plus +2 +131.50\n.*sql --as-of.*Ada +Lisbon +pro +2 +352.50\n`).MatchString(r.Stdout) || r.Stderr != "" {
		t.Errorf("the demo printed:\n%s%s", r.Stdout, r.Stderr)
	}
}
