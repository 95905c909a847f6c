package integration

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/engine"
	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/internal/testenv"
	"github.com/varve-cdc/varve/state"
	"github.com/varve-cdc/varve/streaming"
)

const goneKey = "zora@example.org"

// twins are one pipeline twice. The second forgets nothing, and so says what the other keys' results are.
type twins struct{ forgets, keeps *testenv.Pipeline }

func (w twins) each(do func(p *testenv.Pipeline)) {
	do(w.forgets)
	do(w.keeps)
}

// wantSame compares some columns of a table, in the rows whose first is not the forgotten key.
func (w twins) wantSame(t *testing.T, command, table, columns string) {
	t.Helper()
	got := printed(t, w.forgets, columns, command, table)
	all := printed(t, w.keeps, columns, command, table)
	want := slices.DeleteFunc(slices.Clone(all), func(row string) bool { return strings.HasPrefix(row, goneKey) })
	if len(want) == 0 || len(want) == len(all) || !slices.Equal(got, want) {
		t.Errorf("%s has %q, and where nothing is forgotten %q", table, got, all)
	}
}

// rowsOf returns the argument of --key for each of a table's rows that meet a condition.
func rowsOf(t *testing.T, p *testenv.Pipeline, table, where string) (keys []string) {
	t.Helper()
	for _, row := range p.Rows(t, "query", table, "--columns", "__ROW_ID", "--where", where) {
		keys = append(keys, "__ROW_ID="+row.Text("__ROW_ID"))
	}
	if keys == nil {
		t.Fatalf("%s has no row with %s", table, where)
	}
	return keys
}

// forgetWholly fails if the command says that any step has to keep the value.
func forgetWholly(t *testing.T, p *testenv.Pipeline, args ...string) {
	t.Helper()
	if log := p.Run(t, append([]string{"forget", "--yes"}, args...)...).Stderr; strings.Contains(log, "cannot erase") {
		t.Fatalf("forget %q:\n%s", args, log)
	}
}

func TestForgetCleansTheStepsOverAFeed(t *testing.T) {
	t.Parallel()
	testenv.SkipIfShort(t)
	const byPerson, totals = "auto_cdc: {keys: [id], sequence_by: [seq]}", "select: [last(note) AS note, " +
		"count(DISTINCT city) AS n, max(seq) AS seq]"
	flows := []struct{ name, steps, more, columns string }{
		{
			"once", "select: [id AS who, note, city, seq], dedupe: {keys: [seq, who], ttl: 1d}, select: [who AS id, " +
				"note, city, seq]", byPerson, "id seq",
		},
		{"total", "dedupe: {keys: [id, seq]}, aggregate: {group_by: [id], " + totals + "}", "", "id n seq"},
		{
			"hourly", "aggregate: {window: {size: 1h}, group_by: [id], " + totals +
				"}, aggregate: {group_by: [id], select: [max(note) AS note, sum(n) AS n]}", "", "id n",
		},
		{"visit", "aggregate: {window: {gap: 1h}, group_by: [id], " + totals + "}", byPerson, "id n seq"},
		{"window", "aggregate: {window: {size: 1h}, group_by: [id], " + totals + "}", "", "id n seq"},
		{"recent", "aggregate: {over: {preceding: 1h}, group_by: [id], select: [count(*) AS n]}", byPerson, "id seq n"},
		{
			"paired", "join: {with: rest, keys: [id], within: 1h, type: full}, select: [id, note, city, rest_seq, " +
				"seq * 100 + rest_seq AS seq]", byPerson, "id seq",
		},
	}
	// The columns are not declared, so after a full refresh the steps meet them with the first row.
	file := "checkpoints: ./checkpoints\nsources:\n  feed: {type: file, path: ./in/*.jsonl, settle: 0s, column_types: " +
		"{at: timestamptz}}\n" +
		"  others: {type: file, path: ./in/*.jsonl, settle: 0s, column_types: {at: timestamptz}}\ntargets: {lake: " +
		"{type: sqlite, path: ./lake.db}}\nflows:\n" +
		"  rest: {from: others, watermark: {column: at, delay: 1h}, steps: [select: [id, seq]]}\n"
	refresh := []string{"--full-refresh", "rest"}
	for _, f := range flows {
		file += fmt.Sprintf("  %s: {from: feed, into: lake, watermark: {column: at, delay: 1h}, steps: [%s], %s}\n",
			f.name, f.steps, f.more)
		refresh = append(refresh, "--full-refresh", f.name)
	}
	w := twins{testenv.NewPipeline(t, file), testenv.NewPipeline(t, file)}
	round := 0
	send := func(note string) {
		var lines string
		for _, id := range []string{"amy", goneKey, "bo"} {
			for _, seq := range []int{0, round, round + 1} { // the first are repeats
				lines += fmt.Sprintf(`{"id":%q,"note":"%s %s note","city":"c%d","seq":%[4]d,"at":"2026-01-01T10:0%[4]d:00Z"}`+
					"\n", id, note, id[:2], seq)
			}
		}
		round++
		w.each(func(p *testenv.Pipeline) {
			p.Write(t, fmt.Sprintf("in/%d.jsonl", round), lines)
			p.Run(t, "run", "--once")
		})
	}
	p := w.forgets
	send("early")
	wantIn(t, p.Dir, goneKey, "+flow.once", "+flow.total", "+flow.hourly", "+flow.visit", "+flow.recent",
		"+flow.paired", "checkpoints")
	for _, f := range flows {
		keys := []string{"id=" + goneKey}
		if f.more == "" {
			keys = rowsOf(t, p, f.name, "id = '"+goneKey+"'")
		}
		forgetWholly(t, p, f.name, "--key", keys[0])
	}
	wantNowhere(t, p.Dir, goneKey, "early zo note")
	send("later")
	wantNowhere(t, p.Dir, goneKey, "later zo note")

	wantIn(t, p.Dir, "later am note", "+flow.total", "+flow.hourly", "+flow.visit", "+flow.recent", "+flow.paired")
	for _, f := range flows {
		forgetWholly(t, p, f.name, "--column", "note")
	}
	send("final")
	secrets := []string{goneKey, "early am note", "later am note", "final am note"}
	wantNowhere(t, p.Dir, secrets...)
	for _, f := range flows {
		w.wantSame(t, map[bool]string{false: "query", true: "history"}[f.more != ""], f.name, f.columns)
	}
	p.Run(t, append([]string{"run", "--once"}, refresh...)...)
	wantNowhere(t, p.Dir, secrets...)
}

func TestForgetCleansTheStepsOverADatabase(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t).NewDatabase(t)
	db.Exec(t, `CREATE TABLE people (id text PRIMARY KEY, note text, at timestamptz DEFAULT now());
		CREATE TABLE orders (n int PRIMARY KEY, who text, item text, amount int);
		CREATE TABLE cards (id text PRIMARY KEY, note text, points int DEFAULT 1);
		INSERT INTO people (id, note) VALUES ('amy', 'person am note'), ('zora@example.org', 'person zo note');
		INSERT INTO cards (id, note) VALUES ('amy', 'card am note'), ('zora@example.org', 'card zo note');
		INSERT INTO orders VALUES (1, 'amy', 'item am note', 1), (2, 'zora@example.org', 'item zo note', 2), (3, 'zora@example.org', 'item zo note', 4), (4, 'bo', 'x', 8)`)
	var w twins
	for _, p := range []**testenv.Pipeline{&w.forgets, &w.keeps} {
		*p = testenv.NewPipeline(t, fmt.Sprintf(`name: %s
checkpoints: ./checkpoints
sources: {db: {type: postgres, url: %q}}
targets: {lake: {type: iceberg, warehouse: ./warehouse}}
flows:
  spend: {from: db.public.orders, into: lake, steps: [aggregate: {group_by: [who], select: [sum(amount) AS total, max(item) AS item]}]}
  known: {from: db.public.people, into: lake.main.known, auto_cdc: {}, steps: [dedupe: {keys: [id]}, join: {with: db.public.cards, keys: [id], type: left}]}
  scored: {from: db.public.cards, into: lake, steps: [exec: {command: [python, same.py]}]}
`, testenv.UniqueName(), db.URL))
		(*p).Write(t, "same.py", answering("pass"))
		withPython(t, *p)
	}
	run := func(sql string) {
		db.Exec(t, sql)
		w.each(func(p *testenv.Pipeline) { p.Run(t, "run", "--once") })
	}
	p := w.forgets
	run("UPDATE orders SET amount = amount * 16")
	secrets := []string{goneKey, "item zo note", "person zo note", "card zo note"}
	for _, secret := range secrets {
		wantIn(t, p.Dir, secret, "+source.db", "checkpoints")
	}
	daemon := p.Start(t, "run")
	awaitLog(t, daemon, "following the log")
	forgetWholly(t, p, "spend", "--key", rowsOf(t, p, "spend", "total = 96")[0])
	forgetWholly(t, p, "known", "--key", "id="+goneKey)
	forgetWholly(t, p, "scored", "--key", "id="+goneKey)
	daemon.Stop(t)
	wantNowhere(t, p.Dir, secrets...)

	t.Log("erased rows change, leave and move, and others move to the forgotten group")
	run(`UPDATE people SET at = now(); UPDATE cards SET points = 2; DELETE FROM orders WHERE n = 2;
		UPDATE orders SET who = 'amy', item = 'a' WHERE n = 3; UPDATE orders SET who = 'zora@example.org' WHERE n = 4`)
	wantNowhere(t, p.Dir, secrets...)
	forgetWholly(t, p, "spend", "--column", "item")
	forgetWholly(t, p, "known", "--column", "note")
	run("UPDATE people SET at = now(); UPDATE cards SET points = 3; UPDATE orders SET amount = amount + 1")
	wantNowhere(t, p.Dir, goneKey, "item am note", "person am note")
	w.wantSame(t, "query", "spend", "who total")
	w.wantSame(t, "history", "known", "id at points cards_note")
	w.wantSame(t, "query", "scored", "id points")
}

func TestForgetCleansWhatAnAsOfJoinHasAddedToARow(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t).NewDatabase(t)
	db.Exec(t, "CREATE TABLE t (id text PRIMARY KEY, kind int, at bigint); INSERT INTO t VALUES ('amy', 1, 5), "+
		"('zora@example.org', 1, 5)")
	p := testenv.NewPipeline(t, fmt.Sprintf(`name: %s
sources: {db: {type: postgres, url: %q}, kinds: {type: file, path: in/*.csv, settle: 0s}}
targets: {lake: {type: sqlite, path: ./lake.db}}
flows:
  kinds: {from: kinds, into: lake, auto_cdc: {keys: [kind], sequence_by: [since]}}
  f: {from: db.public.t, into: lake, steps: [asof_join: {table: lake.main.kinds, keys: [kind], at: at}]}
`, testenv.UniqueName(), db.URL))
	p.Write(t, "in/1.csv", "kind,label,since\n1,first,0\n")
	p.Run(t, "run", "--once")
	forgetWholly(t, p, "f", "--key", "id="+goneKey)
	db.Exec(t, "UPDATE t SET at = 6")
	p.Run(t, "run", "--once")
	wantNowhere(t, p.Dir, goneKey)
	wantTable(t, p, "f", "id at label", "amy 6 first")
	p.Fails(t, 1, []string{"step 1 (asof_join)", "forget the column in that table too"}, "forget", "f",
		"--column", "label")
}

func TestForgetNamesTheStepsThatHaveToKeepAValueBeforeItAsks(t *testing.T) {
	t.Parallel()
	const byPerson = "into: lake, auto_cdc: {keys: [id], sequence_by: [seq]}"
	p := testenv.NewPipeline(t, `sources: {feed: {type: file, path: ./in/*.jsonl, settle: 0s}}
targets: {lake: {type: sqlite, path: ./lake.db}}
flows:
  shared: {from: feed, steps: [dedupe: {}]}
  one: {from: shared, `+byPerson+`}
  two: {from: shared, `+byPerson+`}
  computed: {from: feed, steps: [dedupe: {}, select: [upper(id) AS id, seq]], `+byPerson+`}
  by_note: {from: feed, steps: [dedupe: {keys: [note]}], `+byPerson+`}
  distinct: {from: feed, steps: [aggregate: {group_by: [id], select: [max(note) AS note, count(DISTINCT note) AS n]}], into: lake}
  counted: {from: feed, steps: [dedupe: {}], into: lake}
`)
	p.Write(t, "in/1.jsonl", person(goneKey, "a", 1)+person("amy", "a", 2))
	p.Run(t, "run", "--once")
	for arguments, texts := range map[string][]string{
		"one --key id=" + goneKey: {
			"flow shared, step 1 (dedupe)", "flow two still stores it", "forget it in main.two too",
		},
		"computed --key id=AMY":       {"flow computed, step 1 (dedupe)", "step 2 (select) computes", "--full-refresh"},
		"by_note --key id=" + goneKey: {"flow by_note, step 1 (dedupe)", "other keys depend on these rows"},
		"by_note --column note":       {"flow by_note, step 1 (dedupe) reads", "mask the column"},
		"distinct --column note":      {"flow distinct, step 1 (aggregate)", "of main.distinct too"},
		"counted --key __ROW_ID=2":    {"flow counted, step 1 (dedupe)", "only counts its rows"},
	} {
		p.Fails(t, 1, append(texts, "cannot erase", "nothing was erased"),
			append([]string{"forget"}, strings.Fields(arguments)...)...)
	}

	t.Log("a shared step gives a row up once no table takes it")
	shared := p.Dir + "/.varve"
	p.Fails(t, 0, []string{"the table is clean, and the state of the steps"}, "forget", "one", "--key",
		"id="+goneKey, "--yes")
	p.Run(t, "forget", "by_note", "--key", "id="+goneKey, "--yes")
	p.Write(t, "in/2.jsonl", person(goneKey, "a", 1)+person(goneKey, "b", 3)+person("bo", "b", 4))
	p.Run(t, "run", "--once")
	if got := printed(t, p, "id seq", "history", "two"); !slices.Equal(got,
		[]string{"amy 2", "bo 4", goneKey + " 1", goneKey + " 3"}) {
		t.Errorf("the table that has not forgotten it has %q", got)
	}
	wantTable(t, p, "by_note", "id") // each of the others repeats a note of the forgotten key's
	wantIn(t, shared, goneKey, "+flow.shared")
	forgetWholly(t, p, "two", "--key", "id="+goneKey)
	if found := strings.Join(filesWith(t, shared, goneKey), " "); strings.Contains(found, "+flow.shared") {
		t.Errorf("the key is in %s", found)
	}
	p.Fails(t, 0, []string{"may be wrong", "--full-refresh"}, "forget", "two", "--key", "id="+goneKey, "--allow-again")
}

func TestForgetSaysThatItCannotSeeIntoATransform(t *testing.T) {
	f := newFeed(t, "type: file, path: ./in/*.jsonl, settle: 0s",
		"steps: [transform: same], auto_cdc: {keys: [id], sequence_by: [v]}")
	f.Write(t, "in/1.jsonl", `{"id": 1, "v": "a"}`+"\n")
	same := streaming.Transform[int64, labelled, labelled]{
		Key:     func(e labelled) int64 { return e.ID },
		OnEvent: func(_ *streaming.State, _ int64, e labelled) ([]labelled, error) { return []labelled{e}, nil },
	}
	if err := engine.Run(t.Context(), loadPipeline(t, f.Pipeline),
		engine.RunOptions{Once: true, Transforms: map[string]streaming.Transformer{"same": same}}); err != nil {
		t.Fatal(err)
	}
	f.Fails(t, 1, []string{"step 1 (transform)", "code of your own", "TTL", "nothing was erased"}, "forget", "f",
		"--key", "id=1")
}

func TestForgetTakesOneSessionAndALateRecord(t *testing.T) {
	f := newFeed(t, "type: file, path: ./in/*.jsonl, settle: 0s, columns: {id: string, note: string, at: timestamptz}",
		"watermark: {column: at, delay: 1d, late_into: lake}, steps: [aggregate: {window: {gap: 1h}, group_by: [id], "+
			"select: [max(note) AS note, count(*) AS n]}]")
	event := func(note, at string) string {
		return fmt.Sprintf(`{"id": "amy", "note": %q, "at": "2026-01-%sZ"}`+"\n", note, at)
	}
	f.Write(t, "in/1.jsonl", event("zz first secret", "05T10:00:00")+event("kept", "05T14:00:00")+
		event("zz late secret", "01T00:00:00"))
	f.Run(t, "run", "--once")
	f.Fails(t, 0, []string{"late records may have it", "lake.main.f_late"}, "forget", "f", "--key",
		rowsOf(t, f.Pipeline, "f", "note <> 'kept'")[0], "--yes")
	forgetWholly(t, f.Pipeline, "f_late", "--key", rowsOf(t, f.Pipeline, "f_late", "TRUE")[0])
	f.Write(t, "in/2.jsonl", event("zz first secret", "05T10:00:00")+event("also", "05T14:10:00")+
		event("next", "09T00:00:00"))
	f.Run(t, "run", "--once")
	wantNowhere(t, f.Dir, "zz first secret", "zz late secret")
	wantTable(t, f.Pipeline, "f", "note n", "kept 2", "next 1")
}

func TestForgetTakesTheMarkOfADeletedKeyOutOfTheSteps(t *testing.T) {
	f := newFeed(t, "type: file, path: ./in/*.jsonl, settle: 0s, format: debezium-json",
		"keys: [id], steps: [where: v > 0]")
	change := func(id, op string, lsn int) string {
		before := "null"
		after := fmt.Sprintf(`{"id":%q,"v":%d}`, id, lsn)
		if op == "d" {
			before, after = after, before
		}
		return fmt.Sprintf(`{"before":%s,"after":%s,"op":%q,"source":{"schema":"shop","table":"t","lsn":%d,"ts_ms":1700000000000}}`+"\n", before, after, op, lsn)
	}
	f.Write(t, "in/1.jsonl", change(goneKey, "c", 1)+change("amy", "c", 2)+change(goneKey, "d", 3)+change("bo", "d", 5))
	f.Run(t, "run", "--once")
	forgetWholly(t, f.Pipeline, "f", "--key", "id="+goneKey)
	wantNowhere(t, f.Dir, goneKey)
	f.Write(t, "in/2.jsonl", change(goneKey, "c", 1)+change("bo", "c", 4)+change(goneKey, "d", 6)+change("amy", "u", 7))
	f.Run(t, "run", "--once")
	wantNowhere(t, f.Dir, goneKey)
	wantTable(t, f.Pipeline, "f", "id v", "amy 7")
}

func TestAForgottenColumnIsNotComputedFromWhatIsLeft(t *testing.T) {
	const rate = "'100 / count(v) AS rate', 'sum(100 / coalesce(w, 0)) AS sum', count(*) AS n"
	for name, step := range map[string]string{
		"select": "dedupe: {keys: [id]}, select: [id, '100 / coalesce(v, 0) AS rate', '100 / coalesce(w, " +
			"0) AS sum', 1 AS n]",
		"group":   "aggregate: {group_by: [id], select: [" + rate + "]}",
		"session": "aggregate: {window: {gap: 1h}, group_by: [id], select: [" + rate + "]}",
		"over":    "aggregate: {over: {preceding: 1h}, group_by: [id], select: [" + rate + "]}, select: [id, rate, sum, n]",
	} {
		t.Run(name, func(t *testing.T) {
			f := newFeed(t, "type: file, path: ./in/*.jsonl, settle: 0s, columns: {id: int, v: int, w: int, "+
				"at: timestamptz}", "watermark: {column: at}, steps: ["+step+"]")
			for id := 1; id <= 2; id++ {
				f.Write(t, fmt.Sprintf("in/%d.jsonl", id),
					fmt.Sprintf(`{"id": %d, "v": 5, "w": 5, "at": "2026-01-01T00:00:00Z"}`+"\n", id))
				f.Run(t, "run", "--once")
				if id == 1 {
					forgetWholly(t, f.Pipeline, "f", "--column", "rate")
					forgetWholly(t, f.Pipeline, "f", "--column", "sum")
				}
			}
			if rows := f.Rows(t, "query", "f", "--where", "rate IS NULL AND sum IS NULL AND n = 1"); len(rows) != 2 {
				t.Errorf("got %v", rows)
			}
		})
	}
}

func TestARenameDoesNotUncoverAForgottenColumnBehindSteps(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t).NewDatabase(t)
	db.Exec(t, "CREATE TABLE t (id int PRIMARY KEY, fax text, phone text, v int); INSERT INTO t VALUES (1, 'a fax', "+
		"'zz first phone', 1)")
	file := fmt.Sprintf(`name: %s
sources: {db: {type: postgres, url: %q}}
targets: {lake: {type: sqlite, path: ./lake.db}}
flows:
  f:
    from: db.public.t
    into: lake
    steps: [where: id > 0]
`, testenv.UniqueName(), db.URL)
	p := testenv.NewPipeline(t, file)
	p.Run(t, "run", "--once")
	forgetWholly(t, p, "f", "--column", "fax")
	forgetWholly(t, p, "f", "--column", "phone")
	for _, harmless := range []string{"DROP fax", "ADD city text", "RENAME v TO w"} {
		db.Exec(t, "ALTER TABLE t "+harmless+"; UPDATE t SET id = id")
		p.Run(t, "run", "--once")
	}
	p.Run(t, "forget", "f", "--column", "fax", "--allow-again")

	db.Exec(t, "ALTER TABLE t RENAME phone TO tel; UPDATE t SET tel = 'zz second phone'")
	p.Run(t, "run", "--once")
	wantNowhere(t, p.Dir, "zz first phone", "zz second phone")
	db.Exec(t, "ALTER TABLE t RENAME tel TO mobile; UPDATE t SET mobile = 'zz third phone'")
	p.Run(t, "run", "--once")
	db.Exec(t, "UPDATE t SET mobile = 'zz fourth phone'")
	p.Run(t, "run", "--once")
	p.Fails(t, 0, []string{"main.f: ok"}, "verify")
	wantNowhere(t, p.Dir, "zz first phone", "zz third phone", "zz fourth phone")

	t.Log("a full refresh knows columns by name alone")
	refusal := []string{`"phone" of main.f was forgotten`, `"mobile"`, "--allow-again"}
	p.Fails(t, 2, refusal, "run", "--once", "--full-refresh", "f")
	p.Write(t, "varve.yaml", file+"    mask: {mobile: null}\n")
	p.Run(t, "forget", "f", "--column", "phone", "--allow-again")
	p.Run(t, "run", "--once")
	wantTable(t, p, "f", "id w", "1 1")
	wantNowhere(t, p.Dir, "zz first phone", "zz second phone", "zz fourth phone")
}

func TestForgetFindsBadRecordsThatHaveAValueUnderAnotherName(t *testing.T) {
	for name, c := range map[string]struct {
		key, phone string
		forget     []string
		kept       int
	}{
		"renamed key":    {"who", "phone", []string{"--key", "who=7"}, 0},
		"renamed column": {"id", "tel", []string{"--column", "tel"}, 0},
		"the same key":   {"id", "tel", []string{"--key", "id=7"}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFeed(t, "type: file, path: ./in/*.jsonl, settle: 0s, columns: {id: int, phone: string, v: int}",
				fmt.Sprintf(
					"on_bad_record: quarantine, steps: [select: [id AS %s, phone AS %s, 10 / v AS v]], auto_cdc: {keys: "+
						"[%[1]s], sequence_by: [v]}", c.key, c.phone))
			const bad = `{"id": 7, "phone": "zz secret phone", "v": 0}` + "\n" +
				`{"id": 8, "phone": "another", "v": 0}` + "\n"
			f.Write(t, "in/1.jsonl", `{"id": 7, "v": 1}`+"\n"+bad)
			f.Run(t, "run", "--once")
			forgetWholly(t, f.Pipeline, append([]string{"f"}, c.forget...)...)
			wantNowhere(t, f.Dir, "zz secret phone")
			f.Write(t, "in/2.jsonl", bad)
			f.Run(t, "run", "--once")
			wantNowhere(t, f.Dir, "zz secret phone")
			if rows := f.Rows(t, "query", "f_quarantine", "--where", "record IS NOT NULL"); len(rows) != c.kept {
				t.Errorf("the quarantine has %v", rows)
			}
		})
	}
}

func TestForgetDeletesWhatACrashLeftOfACheckpointOrARequest(t *testing.T) {
	t.Parallel()
	p := testenv.NewPipeline(t, `name: p
checkpoints: ./checkpoints
sources: {feed: {type: file, path: ./in/*.jsonl, settle: 0s}}
targets: {lake: {type: sqlite, path: ./lake.db}}
flows:
  f: {from: feed, into: lake, steps: [dedupe: {}], auto_cdc: {keys: [id], sequence_by: [seq]}}
`)
	p.Write(t, "in/1.jsonl", person(goneKey, "a", 1))
	p.Run(t, "run", "--once")
	folder, peek := objectstore.Folder(p.Dir+"/checkpoints/p/+flow%2Ef"), &draftPeeker{
		t: t, folder: p.Dir + "/checkpoints/p/+flow%2Ef/pieces",
	}
	if err := folder.Put(t.Context(), "pieces/next", peek); err == nil || peek.name == "" {
		t.Fatal("no write was cut short")
	}
	p.Write(t, "checkpoints/p/+flow%2Ef/pieces/"+peek.name, goneKey)
	p.Write(t, ".varve/flows/+flow.f/"+state.RequestsFolder+"/"+peek.name, goneKey)
	forgetWholly(t, p, "f", "--key", "id="+goneKey)
	wantNowhere(t, p.Dir, goneKey)
}

// draftPeeker is content that fails, once it has seen the name under which it is being written.
type draftPeeker struct {
	io.Seeker
	t            *testing.T
	folder, name string
}

func (d *draftPeeker) Read([]byte) (int, error) {
	entries, err := os.ReadDir(d.folder)
	if err != nil {
		d.t.Fatal(err)
	}
	d.name = entries[0].Name() // it begins with a dot
	return 0, io.ErrUnexpectedEOF
}

func TestForgetKeepsWhatTellsThatARowWasSetAside(t *testing.T) {
	for name, steps := range map[string]string{
		"select":    "select: [10 / v AS r], aggregate: {select: [count(*) AS n, max(r) AS r]}",
		"aggregate": "aggregate: {select: [count(*) AS n, max(10 / v) AS r]}",
	} {
		t.Run(name, func(t *testing.T) {
			f := newFeed(t, "type: file, path: ./in/*.jsonl, settle: 0s, format: debezium-json",
				"keys: [id], on_bad_record: quarantine, steps: ["+steps+"]")
			const change = `{"before":%s,"after":%s,"op":%q,"source":{"schema":"shop","table":"t","lsn":%d,"ts_ms":1700000000000}}` + "\n"
			f.Write(t, "in/1.jsonl",
				fmt.Sprintf(change+change, "null", `{"id":1,"v":5}`, "c", 1, "null", `{"id":2,"v":0}`, "c", 2))
			f.Run(t, "run", "--once")
			log := f.Run(t, "forget", "f", "--column", "r", "--yes").Stderr
			f.Write(t, "in/2.jsonl", fmt.Sprintf(change, `{"id":2,"v":0}`, "null", "d", 3))
			f.Run(t, "run", "--once")
			wantTable(t, f.Pipeline, "f", "n", "1")
			if !strings.Contains(log, "set aside") {
				t.Errorf("forget names no step:\n%s", log)
			}
		})
	}
}

func TestAJoinsPrefixDoesNotUncoverAForgottenColumn(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t)
	for name, c := range map[string]struct{ left, alter, forgotten, uncovered string }{
		"the left loses its name": {", phone text", "DROP phone", "c_phone", "phone"},
		"the left takes its name": {"", "ADD phone text", "phone", "c_phone"},
	} {
		t.Run(name, func(t *testing.T) {
			db := server.NewDatabase(t)
			db.Exec(t, "CREATE TABLE t (id int PRIMARY KEY, card int, v int"+c.left+`); INSERT INTO t VALUES (1, 7, 1);
				CREATE TABLE c (card int PRIMARY KEY, phone text); INSERT INTO c VALUES (7, 'zz first phone')`)
			file := fmt.Sprintf(`name: %s
sources: {db: {type: postgres, url: %q}}
targets: {lake: {type: sqlite, path: ./lake.db}}
flows:
  f:
    from: db.public.t
    into: lake
    steps:
      - join: {with: db.public.c, keys: [card]}
`, testenv.UniqueName(), db.URL)
			p := testenv.NewPipeline(t, file)
			p.Run(t, "run", "--once")
			forgetWholly(t, p, "f", "--column", c.forgotten)
			p.Run(t, "forget", "f", "--column", "card", "--yes") // both sides have it, and the join has it once

			db.Exec(t, "ALTER TABLE t "+c.alter+"; UPDATE t SET v = 2; UPDATE c SET phone = 'zz second phone'")
			refusal := []string{
				fmt.Sprintf("%q of main.f was forgotten", c.forgotten), fmt.Sprintf("as %q", c.uncovered), "select",
			}
			p.Fails(t, 2, refusal, "run", "--once")
			p.Fails(t, 2, refusal, "run", "--once", "--full-refresh", "f")
			wantNowhere(t, p.Dir, "zz first phone", "zz second phone")
			p.Write(t, "varve.yaml", file+"      - select: [id, v]\n")
			p.Run(t, "run", "--once", "--full-refresh", "f")
			wantTable(t, p, "f", "id v", "1 2")
		})
	}
}
