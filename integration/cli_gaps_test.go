package integration

import (
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

func TestGapsListsTheSpansThatWereNotObserved(t *testing.T) {
	t.Parallel()
	f := newSourceFlow(t, postgresSource(t, testenv.Postgres(t)),
		"CREATE TABLE a (id int PRIMARY KEY, v int)", "CREATE TABLE b (id int PRIMARY KEY)", "INSERT INTO a VALUES (1, 1)")
	f.Run(t, "run", "--once")
	f.exec(t, "ALTER TABLE a ALTER v TYPE bigint USING v + 1")
	f.Run(t, "run", "--once")

	all := f.Rows(t, "gaps")
	if len(all) != 3 {
		t.Fatalf("there are %d gaps, want 3", len(all))
	}
	const first = " NULL before the first copy"
	if all[0].Texts("table", "from", "reason") != "public.a"+first || all[2].Texts("table", "from", "reason") != "public.b"+first {
		t.Errorf("the first copies are listed as %s and %s", all[0], all[2])
	}
	rewritten := f.Rows(t, "history", "a")[1].Time(t, "__START_AT")
	if gap := all[1]; !gap.Time(t, "to").Equal(rewritten) || !gap.Time(t, "from").Before(rewritten) {
		t.Errorf("the gap %s does not end at the new version, of %s", gap, rewritten)
	}
	pgSame(t, "the gaps of one table", printed(t, f.Pipeline, "table", "gaps", "b"), []string{"public.b"})
	f.Fails(t, 2, []string{"no such table", "public.a"}, "gaps", "c")
}
