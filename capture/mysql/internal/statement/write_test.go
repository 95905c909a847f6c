package statement

import (
	"fmt"
	"slices"
	"testing"

	"github.com/varve-cdc/varve/record"
)

func TestAWriteNamesItsTablesAndCalls(t *testing.T) {
	for text, want := range map[string]string{
		"INSERT IGNORE INTO e.u (a) SELECT a FROM t":                 "[e.u] true {false []}",
		"INSERT u (a) VALUE (1) ON DUPLICATE KEY UPDATE a = abs(a)":  "[d.u] false {false [abs]}",
		"SET STATEMENT a = 1 FOR REPLACE u VALUES (e.f())":           "[d.u] false {true [VALUES]}",
		"LOAD DATA INFILE 'x' REPLACE INTO TABLE `u` (a)":            "[d.u] false {false []}",
		"UPDATE u x SET a = `f`(1), b = 2":                           "[d.u] false {true []}",
		"UPDATE u JOIN e.t USING (a, b) JOIN w ON w.set = 1 SET a=1": "[d.u e.t d.w] false {false [USING]}",
		"DELETE QUICK FROM u ORDER BY a, b LIMIT 1":                  "[d.u] false {false []}",
		"DELETE x FROM u x, t WHERE x.a = t.a":                       "[d.u d.t] false {false []}",
		"DELETE FROM x, y USING u x JOIN t y":                        "[d.u d.t] false {false []}",
		"UPDATE u, (t JOIN w) SET t.a = 1":                           "unclear",
		"WITH c AS (SELECT 1) UPDATE t SET a = 1":                    "unclear",
		"SELECT f()": "unclear",
	} {
		got := "unclear"
		if w, ok := ParseWrite(text, "d", 0); ok {
			got = fmt.Sprint(w.Tables, w.OnlyInserts, w.Calls)
		}
		if got != want {
			t.Errorf("%s\n gives %q, want %q", text, got, want)
		}
	}
}

func TestABodyNamesWhatItMayWrite(t *testing.T) {
	body := ParseBody(`BEGIN INSERT INTO e.log (a) VALUES (NEW.a); DELETE FROM "t"; END`, "d")
	for _, name := range []record.Name{{Namespace: "e", Table: "log"}, {Namespace: "d", Table: "t"}} {
		if !slices.Contains(body.Names, name) {
			t.Errorf("%v lacks %s", body.Names, name)
		}
	}
	if !body.Writes || body.Calls.Routine || ParseBody("SET NEW.a = 1", "d").Writes || !ParseBody("CALL p", "d").Calls.Routine {
		t.Errorf("writes or calls are misread: %+v", body)
	}
}
