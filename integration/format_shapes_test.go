package integration

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/varve-cdc/varve/internal/testenv"
)

// eachFixture runs a test on what each earlier version stored for one shape of pipeline.
// With -write-fixture it first stores what write leaves in the pipeline's folder.
func eachFixture(t *testing.T, shape string, write, carryOn func(t *testing.T, f *sourceFlow)) {
	t.Parallel()
	folder := filepath.Join("testdata", "formats", shape)
	if *writeFixture != "" {
		f := newFixtureFlow(t)
		write(t, f)
		guaranteeCheck(t, os.Remove(filepath.Join(f.Dir, "varve.yaml")))
		packFixture(t, f.Dir, filepath.Join(folder, *writeFixture+".zip"))
	}
	fixtures, err := filepath.Glob(filepath.Join(folder, "*.zip"))
	if len(fixtures) == 0 {
		t.Fatalf("%s has no fixture: %v", folder, err)
	}
	for _, fixture := range fixtures {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			f := newFixtureFlow(t)
			unpackFixture(t, fixture, f.Dir)
			carryOn(t, f)
		})
	}
}

const databaseFixturePipeline = `name: fixture
mask_key: a key that is long enough
sources:
  db: {type: postgres, url: %q}
targets:
  lake: {type: iceberg, warehouse: /proc/self/cwd/warehouse}
  file: {type: sqlite, path: ./history.db}
flows:
  hashed: {from: db.public.users, into: lake, auto_cdc: {}, mask: {email: hmac}}
  initials: {from: db.public.users, into: file, auto_cdc: {}, mask: {email: "left(email, 1) || '.'"}}
  regions:
    from: db.public.users
    steps: [aggregate: {group_by: [region], select: [count(*) AS n]}]
    auto_cdc: {}
    into: [lake.main.regions, file.main.regions]
`

// databaseFixtureVersion is fixed, since the fixture holds the server's data folder with its replication slot.
const databaseFixtureVersion = 16

func execInSQLite(t *testing.T, path, statements string) {
	t.Helper()
	db, err := sql.Open("sqlite", path)
	guaranteeCheck(t, err)
	defer db.Close()
	_, err = db.ExecContext(t.Context(), statements)
	guaranteeCheck(t, err)
}

// newFixtureDatabase starts a server. Keep stops it, and copies its data folder into the pipeline's.
func newFixtureDatabase(t *testing.T, f *sourceFlow) (db *testenv.Database, keep func()) {
	server := testenv.Postgres(t, testenv.WithVersion(databaseFixtureVersion))
	db = server.Database(t, "postgres")
	db.Exec(t, "UPDATE pg_database SET datistemplate = false")
	db.Exec(t, "DROP DATABASE template0") // which makes the fixture a third of the size
	db.Exec(t, "DROP DATABASE template1")
	return db, func() {
		server.Stop(t)
		guaranteeCheck(t, os.CopyFS(filepath.Join(f.Dir, "postgres"), os.DirFS(server.DataDir())))
	}
}

func openFixtureDatabase(t *testing.T, f *sourceFlow) *testenv.Database {
	data := testenv.WithData(filepath.Join(f.Dir, "postgres"))
	return testenv.Postgres(t, testenv.WithVersion(databaseFixtureVersion), data).Database(t, "postgres")
}

// writeDatabaseFixture ends with a transaction that the shared state has and one target lacks.
func writeDatabaseFixture(t *testing.T, f *sourceFlow) {
	db, keep := newFixtureDatabase(t, f)
	db.Exec(t, `CREATE TABLE users (id int PRIMARY KEY, region text, email text);
		INSERT INTO users VALUES (1, 'north', 'ada@example.com'), (2, 'south', 'bo@example.com')`)
	f.Write(t, "varve.yaml", fmt.Sprintf(databaseFixturePipeline, db.URL))
	f.capture(t)
	db.Exec(t, "UPDATE users SET region = 'north' WHERE id = 2")
	f.capture(t)

	file := filepath.Join(f.Dir, "history.db")
	execInSQLite(t, file, "CREATE TRIGGER refuse BEFORE INSERT ON users BEGIN SELECT RAISE(ABORT, 'not now'); END")
	db.Exec(t, "INSERT INTO users VALUES (3, NULL, 'cy@example.com')")
	f.stops(t)
	execInSQLite(t, file, "DROP TRIGGER refuse")
	keep()
}

func TestStoredFlowsThatShareADatabaseAreCarriedOn(t *testing.T) {
	eachFixture(t, "database", writeDatabaseFixture, func(t *testing.T, f *sourceFlow) {
		db := openFixtureDatabase(t, f)
		f.Write(t, "varve.yaml", fmt.Sprintf(databaseFixturePipeline, db.URL))
		db.Exec(t, "UPDATE users SET region = NULL, email = 'di@example.com' WHERE id = 1")
		if log := f.capture(t).Stderr; strings.Contains(log, "cop") || strings.Contains(log, "rebuil") {
			t.Errorf("the upgrade cost a copy or the state:\n%s", log)
		}
		f.wantHistory(t, "file.public.users", "id region email",
			"1 north a. [0,3)", "1 NULL d. [3,)", "2 south b. [0,1)", "2 north b. [1,)", "3 NULL c. [2,)")
		for _, table := range []string{"lake.main.regions", "file.main.regions"} {
			f.wantHistory(t, table, "region n",
				"NULL 1 [2,3)", "NULL 2 [3,)", "north 1 [0,1)", "north 2 [1,3)", "north 1 [3,)", "south 1 [0,1)")
		}
		f.Run(t, "verify")
	})
}

const partitionFixturePipeline = `name: fixture
checkpoints: ./checkpoints
sources:
  feed:
    {type: kafka, brokers: %q, topics: [changes], format: debezium-json, group: fixture, scale_out: {}}
targets:
  file: {type: sqlite, path: ./history.db}
flows:
  history: {from: feed, into: file, trigger: 50ms, auto_cdc: {}}
`

// partitionFixtureCluster starts a cluster whose files are part of the fixture, since a flow knows its topic's id.
func partitionFixtureCluster(t *testing.T, f *sourceFlow) *testenv.KafkaCluster {
	kafka := testenv.FakeKafka(t, kfake.DataDir(filepath.Join(f.Dir, "kafka")))
	f.Write(t, "varve.yaml", fmt.Sprintf(partitionFixturePipeline, strings.Join(kafka.Brokers, ",")))
	return kafka
}

func TestStoredPartitionsOfASharedTopicAreCarriedOn(t *testing.T) {
	write := func(t *testing.T, f *sourceFlow) {
		kafka := partitionFixtureCluster(t, f)
		kafka.CreateTopic(t, "changes", 2)
		kafka.Send(t, "changes", 0, debezium("t", 2, "c", 1, `,"v":"a"`), debezium("t", 2, "u", 5, `,"v":"c"`))
		kafka.Send(t, "changes", 1, debezium("t", 1, "c", 2, `,"v":"x"`))
		f.capture(t)
		kafka.Fake.Close()
	}
	eachFixture(t, "partitions", write, func(t *testing.T, f *sourceFlow) {
		kafka := partitionFixtureCluster(t, f)
		kafka.Send(t, "changes", 0, debezium("t", 2, "u", 3, `,"v":"b"`))
		kafka.Send(t, "changes", 1, debezium("t", 1, "d", 4, ""))
		f.capture(t)
		f.wantHistory(t, "shop.t", "id v", "1 x [1,3)", "2 a [0,2)", "2 b [2,4)", "2 c [4,)")
	})
}

const repartitionedFixturePipeline = `name: fixture
checkpoints: ./checkpoints
sources:
  topic: {type: kafka, brokers: %q, topics: [changes], format: debezium-json, scale_out: true}
targets:
  lake: {type: iceberg, warehouse: /proc/self/cwd/warehouse}
flows:
  totals:
    from: topic.shop.t
    steps: [select: [city, v], aggregate: {group_by: [city], select: [sum(v) AS total]}]
    auto_cdc: {}
    into: lake
`

func TestAStoredHistoryBehindARepartitionTopicIsCarriedOn(t *testing.T) {
	cluster := func(t *testing.T, f *sourceFlow) *testenv.KafkaCluster {
		kafka := testenv.FakeKafka(t, kfake.DataDir(filepath.Join(f.Dir, "kafka")))
		f.Write(t, "varve.yaml", fmt.Sprintf(repartitionedFixturePipeline, strings.Join(kafka.Brokers, ",")))
		return kafka
	}
	write := func(t *testing.T, f *sourceFlow) {
		kafka := cluster(t, f)
		kafka.CreateTopic(t, "changes", 2)
		kafka.Send(t, "changes", 0, debezium("t", 2, "c", 1, `,"city":"a","v":2`), debezium("t", 4, "c", 2, `,"city":"b","v":4`))
		kafka.Send(t, "changes", 1, debezium("t", 1, "c", 3, `,"city":"a","v":1`))
		f.capture(t)
		kafka.Fake.Close()
	}
	eachFixture(t, "repartitioned", write, func(t *testing.T, f *sourceFlow) {
		kafka := cluster(t, f)
		kafka.Send(t, "changes", 0, debezium("t", 2, "u", 4, `,"city":"b","v":20`))
		kafka.Send(t, "changes", 1, debezium("t", 1, "u", 5, `,"city":"a","v":10`))
		f.capture(t)
		wantTable(t, f.Pipeline, "shop.t", "city total", "a 10", "b 24")
		pgSame(t, "the versions", printed(t, f.Pipeline, "city total", "history", "shop.t"),
			[]string{"a 10", "a 3", "b 24", "b 4"})
	})
}

func optionsFixturePipeline(options string) string {
	return `name: fixture
mask_key: a key that is long enough
sources:
  feed: {type: file, path: ./in/*.jsonl, format: json}
targets:
  lake: {type: iceberg, warehouse: /proc/self/cwd/warehouse}
flows:
  history: {from: feed, into: lake, auto_cdc: {keys: [id], sequence_by: [seq], ` + options + "}}\n"
}

func TestAStoredFeedWhoseOptionsHaveChangedIsCarriedOn(t *testing.T) {
	const changed = `mask: {phone: "left(phone, 1) || '*'"}, track_history_except_column_list: [note]`
	event := func(seq int, phone, note string) string {
		return fmt.Sprintf(`{"id": 1, "seq": %d, "phone": %q, "note": %q}`+"\n", seq, phone, note)
	}
	earlier := event(10, "111", "a") + event(20, "111", "b")
	write := func(t *testing.T, f *sourceFlow) {
		f.Write(t, "varve.yaml", optionsFixturePipeline(""))
		f.Write(t, "in/1.jsonl", earlier)
		f.capture(t)
		f.Write(t, "varve.yaml", optionsFixturePipeline(changed))
		f.Write(t, "in/2.jsonl", event(30, "222", "c")+event(40, "222", "d"))
		f.capture(t)
	}
	eachFixture(t, "changed-options", write, func(t *testing.T, f *sourceFlow) {
		f.Write(t, "varve.yaml", optionsFixturePipeline(changed))
		f.Write(t, "in/3.jsonl", earlier+event(35, "333", "e")) // repeats from before the change, and a late event
		f.capture(t)
		f.wantRows(t, "phone note __START_AT __END_AT", []string{"history", "main.feed"},
			"111 a 10 20", "111 b 20 30", "2* c 30 35", "3* e 35 40", "2* d 40 NULL")
	})
}
