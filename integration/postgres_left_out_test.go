package integration

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// openGaps returns the reason of each table's open gap, as `varve gaps` prints them.
func openGaps(t *testing.T, p *testenv.Pipeline) map[string]string {
	t.Helper()
	reasons := map[string]string{}
	for _, gap := range p.Rows(t, "gaps") {
		if gap.Text("to") == "NULL" {
			reasons[gap.Text("table")] = gap.Text("reason")
		}
	}
	return reasons
}

// fixAfter returns the fix that a command's output gives after some words.
func fixAfter(t *testing.T, output, words string) string {
	t.Helper()
	match := regexp.MustCompile(regexp.QuoteMeta(words) + `(?s:.*?)fix[:=] ?(.*)`).FindStringSubmatch(output)
	if match == nil {
		t.Fatalf("no fix follows %q in\n%s", words, output)
	}
	fix := match[1]
	_ = json.Unmarshal([]byte(fix), &fix) // A log quotes it, and check does not.
	return fix
}

func TestPostgresLeavesOutWhatItCannotCopy(t *testing.T) {
	t.Parallel()
	pgCases(t, testenv.Postgres(t), map[string]func(*testing.T, *pgFlow){
		"new tables wait with a gap, and join after their fixes": func(t *testing.T, f *pgFlow) {
			role, url := f.newRole("REPLICATION")
			f.configure(pgOptions{url: url})
			as := "SET ROLE " + role + ";"
			f.exec(fmt.Sprintf("GRANT CREATE ON DATABASE %s TO %s; GRANT ALL ON SCHEMA public TO %[2]s", f.db.Name, role),
				as+pgTable+"INSERT INTO t VALUES (1, 'a')")
			daemon := f.start()
			f.exec("CREATE TABLE theirs (id int PRIMARY KEY); INSERT INTO theirs VALUES (1); CREATE TABLE brief (id int PRIMARY KEY);" +
				as + `CREATE TABLE hidden (id int PRIMARY KEY); INSERT INTO hidden VALUES (2);
				ALTER TABLE hidden ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`)
			daemon.Await(t, "three gaps", func() bool { return len(openGaps(t, f.Pipeline)) == 3 })
			pgContains(t, openGaps(t, f.Pipeline)["public.theirs"], "only its owner", "may not be read")
			f.commit(daemon, "UPDATE t SET v = 'b'")
			f.Fails(t, 0, []string{"public.t: ok", "public.theirs: left out", "public.hidden: left out"}, "verify")

			said := f.Run(t, "check").Stdout
			f.exec(fixAfter(t, said, "public.theirs"), fixAfter(t, said, "public.hidden"), "DROP TABLE brief")
			daemon.Await(t, "the gaps to end", func() bool { return len(openGaps(t, f.Pipeline)) == 0 })
			f.commit(daemon, "UPDATE theirs SET id = 3")
			daemon.Stop(t)
			f.expect("theirs", "id", "1 [0,1)", "3 [1,)")
			f.expect("hidden", "id", "2 [0,)")
			f.expectNoGap()
		},
		"a locked table holds up no other": func(t *testing.T, f *pgFlow) {
			f.sync(pgTable + "INSERT INTO t VALUES (1, 'a')")
			f.exec("CREATE TABLE busy (id int PRIMARY KEY); CREATE TABLE free (id int PRIMARY KEY); INSERT INTO busy VALUES (1)")
			holder := f.db.Connect(t)
			_, err := holder.Exec(t.Context(), "BEGIN; LOCK busy IN SHARE UPDATE EXCLUSIVE MODE")
			guaranteeCheck(t, err)
			pgContains(t, f.sync("UPDATE t SET v = 'b'"), "public.busy is locked")
			f.expectTables("public.free", "public.t")
			pgContains(t, openGaps(t, f.Pipeline)["public.busy"], "locked by another session")
			_, err = holder.Exec(t.Context(), "COMMIT")
			guaranteeCheck(t, err)
			f.sync()
			f.expect("busy", "id", "1 [0,)")
			f.expect("t", "id v", "1 a [0,1)", "1 b [1,)")
		},
		"each destination has the gap of a table that an administrator has not published": func(t *testing.T, f *pgFlow) {
			role, url := f.newRole("REPLICATION")
			f.Write(t, "varve.yaml", fmt.Sprintf(`name: %s
sources: {db: {type: postgres, url: %q, manage_publication: false}}
targets: {lake: {type: iceberg, warehouse: ./warehouse}}
flows:
  history: {from: db.public.*, into: [lake.a, lake.b], auto_cdc: {}}`, f.name, url))
			log := f.sync(pgTable+"CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1); GRANT SELECT ON t TO "+role,
				"CREATE PUBLICATION "+f.slot()+" FOR TABLE t")
			if gaps := openGaps(t, f.Pipeline); len(gaps) != 2 || !strings.Contains(gaps["b.u"], "not in the publication") {
				t.Fatalf("the open gaps are %v", gaps)
			}
			f.sync(fixAfter(t, log, "public.u"))
			f.expect("b.u", "id", "1 [0,)")

			f.sync("ALTER PUBLICATION "+f.slot()+" DROP TABLE u", "INSERT INTO u VALUES (2); INSERT INTO t VALUES (1, 'a')")
			f.expect("a.t", "id v", "1 a [0,)")
			pgContains(t, openGaps(t, f.Pipeline)["a.u"], "not in the publication")
			f.sync(fixAfter(t, f.Run(t, "check").Stdout, "public.u"))
			f.expect("a.u", "id", "1 [0,)", "2 [1,)")
			if gaps := openGaps(t, f.Pipeline); len(gaps) != 0 {
				t.Fatalf("the open gaps are %v", gaps)
			}
		},
	})
}
