package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

func TestPostgresNamesAValueThatCannotBeStored(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t)
	for encoding, bad := range map[string]string{"SQL_ASCII": `\xe9`, "WIN1252": `\x81`} {
		t.Run(encoding, func(t *testing.T) {
			t.Parallel()
			name := strings.ToLower(encoding)
			server.Database(t, "postgres").
				Exec(t, fmt.Sprintf("CREATE DATABASE %s ENCODING '%s' LOCALE 'C' TEMPLATE template0", name, encoding))
			f := newPGFlow(t, server.Database(t, name), "")
			spoil := fmt.Sprintf("UPDATE t SET v = 'secret' || convert_from('%s', '%s') WHERE id = 'bob'", bad, encoding)
			f.exec("CREATE TABLE t (v text, id text PRIMARY KEY); INSERT INTO t VALUES ('a', 'ann'), ('b', 'bob')", spoil)
			f.stops("key id=bob", `column "v" of public.t`)
			f.sync("UPDATE t SET v = 'b' WHERE id = 'bob'")

			f.exec("UPDATE t SET v = 'a2' WHERE id = 'ann'", spoil)
			unseen := f.clock()
			f.stops("key id=bob", `column "v" of public.t`, "varve resync")
			f.Fails(t, 1, []string{"key id=bob"}, "resync")
			f.exec("UPDATE t SET v = 'b2' WHERE id = 'bob'")
			f.Run(t, "resync")
			f.expect("t", "id v", "ann a [0,1)", "ann a2 [1,)", "bob b [0,2)", "bob b2 [2,)")
			pgContains(t, f.Run(t, "query", "t", "--as-of", pgInstant(unseen)).Stderr, "has a gap")
			f.verify()

			masked := newPGFlow(t, f.db, "masked")
			masked.configure(pgOptions{flow: "mask: {id: hmac, v: hmac}"})
			masked.sync()
			f.exec(spoil)
			said := masked.Fails(t, 1, []string{"key id=(masked)", `column "v"`}, "run", "--once").Stderr
			if strings.Contains(said, "bob") || strings.Contains(said, "secret") {
				t.Fatalf("a masked value is in\n%s", said)
			}
		})
	}
}
