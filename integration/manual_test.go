package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// manual returns the text of the README and each page, by path.
func manual(t *testing.T) map[string]string {
	pages := map[string]string{}
	for _, pattern := range []string{"../README.md", "../examples/README.md", "../docs/*.md", "../docs/guides/*.md"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			guaranteeCheck(t, err)
			pages[path] = string(text)
		}
	}
	return pages
}

// A page with transcripts is left to their test, and a guide that shows an example to that example's test.
// The tests of python/ run a pipeline that is declared in Python.
func TestEveryPipelineInTheManualRuns(t *testing.T) {
	server, found := testenv.Postgres(t), 0
	for path, page := range manual(t) {
		showsExample := strings.Contains(path, "/guides/") && strings.Contains(page, "](../../examples/")
		if showsExample || strings.Contains(page, transcriptFence) {
			continue
		}
		for _, block := range regexp.MustCompile("(?ms)^```yaml\n(.*?)^```").FindAllStringSubmatch(page, -1) {
			if strings.Contains(block[1], "sources:") && !strings.Contains(block[1], "include: flows.py") {
				found++
				t.Run(filepath.Base(path), func(t *testing.T) { runShownPipeline(t, server, block[1], page) })
			}
		}
	}
	if found < 10 {
		t.Errorf("found only %d pipelines", found)
	}
}

// runShownPipeline changes only the addresses: to the test's servers, and from S3 to folders.
func runShownPipeline(t *testing.T, server *testenv.PostgresServer, file, page string) {
	kafka := testenv.FakeKafka(t)
	catalog := testenv.RESTCatalog(t)
	file = strings.NewReplacer(
		"127.0.0.1:9092", kafka.Brokers[0], "s3://", "./",
		`uri: "https://catalog.example.com"}`, fmt.Sprintf("uri: %q, token: %s}",
			catalog.URL, catalog.Token), "https://catalog.example.com", catalog.URL,
	).Replace(file)
	if address := regexp.MustCompile(`\w+://\S+`).FindString(strings.ReplaceAll(file, catalog.URL, "")); address != "" {
		t.Fatalf("the test has nothing to stand in for %s", address)
	}
	p := testenv.NewPipeline(t, file)
	db := server.NewDatabase(t)
	p.Env = []string{"DATABASE_URL=" + db.URL, "TARGET_URL=" + server.NewDatabase(t).URL, "TOKEN=" + catalog.Token}
	db.Exec(t,
		`CREATE TABLE users (id int PRIMARY KEY, ssn text, updated_at timestamptz); INSERT INTO users VALUES (1, '1', now());
		CREATE TABLE orders (id int PRIMARY KEY, region text); INSERT INTO orders VALUES (1, 'north');
		CREATE TABLE visits (site text, day date, PRIMARY KEY (site, day)); INSERT INTO visits VALUES ('a', '2026-01-31');
		CREATE SCHEMA billing; CREATE TABLE billing.invoices (id int PRIMARY KEY); INSERT INTO billing.invoices VALUES (1)`)
	if strings.Contains(file, "manage_publication: false") {
		db.Exec(t, "CREATE PUBLICATION shop_cdc FOR ALL TABLES")
	}
	p.Write(t, "in/1.jsonl", `{"id": 1, "op": "insert", "seq": 1, "updated_at": "2026-01-31T14:03:00Z", "last_seen": 1, "city": "Oslo"}`+
		"\n")
	p.Write(t, "in/1.csv", "id,updated_at\n1,2026-01-31T14:03:00Z\n")
	p.Write(t, "exports/users_2026-01-31.csv", "id,name\n1,Ada\n")
	if statements := regexp.MustCompile("(?s)```sql\n([^`]*AUTO CDC INTO[^`]*)```").
		FindStringSubmatch(page); statements != nil {
		p.Write(t, "sql/flows.sql", statements[1])
	}
	for topic, message := range map[string]string{
		"payments": `{"event_id": 1, "user_id": 1, "at": "2026-01-31T14:03:00Z", "amount": 2}`,
		"shop.public.orders": `{"id": 1}` + "\t" +
			`{"op": "c", "after": {"id": 1}, "source": {"schema": "public", "table": "orders", "lsn": 1, "ts_ms": 1769868180000}}`,
	} {
		kafka.CreateTopic(t, topic, 1)
		kafka.Send(t, topic, 0, message)
	}
	kafka.CreateTopic(t, "shop.public.users", 1)

	p.Run(t, "check")
	p.Run(t, "run", "--once")
	defer p.Run(t, "drop", "--yes")
	if strings.Contains(file, "into: bus") {
		ends, err := kafka.Admin.ListEndOffsets(t.Context(), "shop.public.users")
		if end, _ := ends.Lookup("shop.public.users", 0); err != nil || ends.Error() != nil || end.Offset == 0 {
			t.Errorf("nothing was published: %v, %v", ends, err)
		}
		return
	}
	tables := p.Rows(t, "tables")
	for _, table := range tables {
		if name := table.Text("name"); len(p.Rows(t, "query", name)) != 1 && !strings.HasSuffix(name, "_quarantine") {
			t.Errorf("%s does not have its one row", name)
		}
	}
	if len(tables) == 0 {
		t.Error("it made no table")
	}
}

func TestTheManualsLinksAndPathsLeadSomewhere(t *testing.T) {
	pages := manual(t)
	for path, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(#[\w-]+)?\)`).FindAllStringSubmatch(page, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			if _, err := os.Stat(target); err != nil || link[2] != "" && !hasHeading(pages[target], link[2]) {
				t.Errorf("%s links to %s%s, which is not there", path, link[1], link[2])
			}
		}
		for _, named := range regexp.MustCompile("`((?:capture|cmd|config|engine|integration|internal|merge|record|scripts|streaming|targets)/[\\w./-]*)`").FindAllStringSubmatch(page, -1) {
			if _, err := os.Stat(filepath.Join("..", named[1])); err != nil {
				t.Errorf("%s names %s, which is not there", path, named[1])
			}
		}
	}
}

func hasHeading(page, anchor string) bool {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		if "#"+regexp.MustCompile(`[^\w-]`).
			ReplaceAllString(strings.ReplaceAll(strings.ToLower(heading[1]), " ", "-"), "") == anchor {
			return true
		}
	}
	return false
}
