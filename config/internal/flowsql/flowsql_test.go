package flowsql

import (
	"errors"
	"strings"
	"testing"
)

func compileText(text string) ([]Flow, error) {
	statements, err := Parse(text, 0)
	if err != nil {
		return nil, err
	}
	return Compile(statements, Sources{"s": false, "db": true})
}

func TestSparksStringsBecomeStandardOnes(t *testing.T) {
	for literal, want := range map[string]string{
		`"a'b"`: `'a''b'`, `'a''b'`: `'a''b'`, `"a""b\""`: `'a"b"'`, `'\u00e9\t\101\0\q\é'`: "'é\tA\x00qé'",
		`'50\%\\'`: `'50\%\'`, `''`: `''`,
	} {
		flows, err := compileText("APPLY CHANGES INTO t FROM s APPLY AS DELETE WHEN " + literal)
		if err != nil || flows[0].AutoCDC[0].Values[0] != "spark("+want+")" {
			t.Errorf("%s gave %+v, %v", literal, flows, err)
		}
	}
}

func TestASequenceIsTheValuesOfItsStruct(t *testing.T) {
	for sequence, want := range map[string]string{
		"STRUCT(a AS x, CAST(b AS int))":     "a; CAST(b AS int)",
		"named_struct('x', a, 'y', f(b, 1))": "a; f(b, 1)",
		// These stay whole, for package expr to refuse.
		"named_struct(a, b)":        "named_struct(a, b)",
		"named_struct('x', a, 'y')": "named_struct('x', a, 'y')",
	} {
		flows, err := compileText("APPLY CHANGES INTO t FROM s SEQUENCE BY " + sequence)
		if err != nil || strings.Join(flows[0].AutoCDC[0].Values, "; ") != want {
			t.Errorf("%s gave %+v, %v", sequence, flows, err)
		}
	}
}

func TestWhatCannotRunIsRefusedAtItsPlace(t *testing.T) {
	const view = "CREATE MATERIALIZED VIEW m AS\n"
	for text, want := range map[string]string{
		view + "SELECT a FROM s WHERE a IN (SELECT b FROM s)":                                       "line 2: column 29: a subquery",
		view + "SELECT 1 x FROM s a JOIN s b ON p = q":                                              "line 2: column 26: the join has no equality",
		view + "SELECT 1 x FROM s a LEFT JOIN s b ON a.k = b.k AND a.n > 1":                         "column 52: an outer join cannot",
		view + "SELECT 1 x FROM s LEFT ANTI JOIN db.t ON s.k = t.k":                                 "this kind of join",
		view + "SELECT row_number() OVER (ORDER BY a) n FROM s":                                     "nothing says how many",
		view + "SELECT lag(a) OVER (ORDER BY a) n FROM s":                                           "functions with OVER",
		view + "SELECT median(a) FROM s":                                                            "column 8: this form of median",
		view + "SELECT window FROM s GROUP BY window(at, '1 hour')":                                 "a window is no value",
		view + "SELECT 1 x FROM s GROUP BY window(at, '1 month')":                                   "a window's span",
		view + "SELECT a FROM s GROUP BY a WITH ROLLUP":                                             `unexpected "WITH"`,
		view + "SELECT a FROM s LIMIT 3":                                                            "LIMIT needs an ORDER BY",
		view + "SELECT a FROM s UNION ALL SELECT a, b FROM s":                                       "1 columns, and the other 2",
		view + "SELECT * FROM read_files('x')":                                                      "a function cannot stand in FROM",
		view + "SELECT * FROM n; CREATE MATERIALIZED VIEW n AS SELECT * FROM m":                     "m is read by its own query",
		view + "SELECT * FROM t; APPLY CHANGES INTO t FROM s STORED AS SCD TYPE 2":                  "which has SCD TYPE 2",
		"CREATE FLOW f AS INSERT INTO ONCE t BY NAME SELECT * FROM s":                               "ONCE is not supported",
		"APPLY CHANGES INTO t FROM s KEYS (a); CREATE FLOW f AS AUTO CDC INTO t FROM db.t KEYS (b)": "differ in what they do",
	} {
		if _, err := compileText(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngave %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("CREATE OR REFRESH STREAMING TABLE a.t COMMENT 'x'; " +
		"-- note\nCREATE FLOW f AS AUTO CDC INTO a.t FROM STREAM(s) KEYS (a, `b`) IGNORE NULL UPDATES")
	f.Add(`APPLY CHANGES INTO t FROM s APPLY AS DELETE WHEN m.op = "d\"\u0041" SEQUENCE BY STRUCT(a, f(b, 1.5)) /* c */;`)
	f.Add("CREATE STREAMING TABLE t FLOW AUTO CDC FROM STREAM s COLUMNS * EXCEPT (a) STORED AS SCD TYPE 2 TRACK " +
		"HISTORY ON a, b")
	f.Add("CREATE MATERIALIZED VIEW m (a INT NOT NULL, CONSTRAINT c EXPECT (a > 0) ON VIOLATION DROP ROW) AS WITH w (x) AS (SELECT 1 y FROM s) " +
		"SELECT o.a, count(*) FILTER (WHERE x > 1) n FROM db.t o LEFT JOIN w ON o.a = w.x AND w.x > 2 GROUP BY 1 HAVING n > 1 ORDER BY 1 LIMIT 3")
	f.Add("CREATE TEMPORARY VIEW v AS SELECT * EXCEPT (n) FROM (SELECT *, row_number() OVER (PARTITION BY k ORDER BY at DESC) n FROM s) " +
		"WHERE n = 1; CREATE FLOW f AS INSERT INTO t BY NAME SELECT posexplode(a) AS (p, e) FROM v UNION SELECT 1, 2 FROM s, v WHERE s.a = v.a")
	f.Add("CREATE STREAMING TABLE t AS SELECT window.start, sum(x + 1) FROM STREAM s WATERMARK at DELAY OF INTERVAL 1 HOUR " +
		"LATERAL VIEW OUTER explode(a) l AS x GROUP BY window(at, '1 minute'), k + 1 QUALIFY row_number() OVER (ORDER BY k + 1) < 3")
	f.Fuzz(func(t *testing.T, text string) {
		flows, err := compileText(text)
		lines := strings.Count(text, "\n") + 1
		if mistake, ok := errors.AsType[*Error](err); err != nil &&
			(!ok || mistake.Line < 1 || mistake.Line > lines || mistake.Fix == "") {
			t.Fatalf("an error with no place or no fix: %v", err)
		}
		for _, flow := range flows {
			if flow.Name == "" || len(flow.From.Parts) == 0 {
				t.Fatalf("a flow lacks a name: %+v", flow)
			}
			for _, option := range flow.AutoCDC {
				if len(option.Values) == 0 || option.Values[0] == "" || option.Line < flow.Line || option.Line > lines {
					t.Fatalf("an option has no value or place: %+v", option)
				}
			}
		}
	})
}
