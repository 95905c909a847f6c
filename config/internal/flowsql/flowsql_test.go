package flowsql

import (
	"errors"
	"strings"
	"testing"
)

func TestSparksStringsBecomeStandardOnes(t *testing.T) {
	for literal, want := range map[string]string{
		`"a'b"`: `'a''b'`, `'a''b'`: `'a''b'`, `"a""b\""`: `'a"b"'`, `'\u00e9\t\101\0\q\é'`: "'é\tA\x00qé'",
		`'50\%\\'`: `'50\%\'`, `''`: `''`,
	} {
		flows, err := Parse("APPLY CHANGES INTO t FROM s APPLY AS DELETE WHEN " + literal)
		if err != nil || flows[0].Options[0].Values[0] != want {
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
		flows, err := Parse("APPLY CHANGES INTO t FROM s SEQUENCE BY " + sequence)
		if err != nil || strings.Join(flows[0].Options[0].Values, "; ") != want {
			t.Errorf("%s gave %+v, %v", sequence, flows, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("CREATE OR REFRESH STREAMING TABLE a.t COMMENT 'x'; " +
		"-- note\nCREATE FLOW f AS AUTO CDC INTO a.t FROM STREAM(s) KEYS (a, `b`) IGNORE NULL UPDATES")
	f.Add(`APPLY CHANGES INTO t FROM s APPLY AS DELETE WHEN m.op = "d\"\u0041" SEQUENCE BY STRUCT(a, f(b, 1.5)) /* c */;`)
	f.Add("CREATE STREAMING TABLE t FLOW AUTO CDC FROM STREAM s COLUMNS * EXCEPT (a) STORED AS SCD TYPE 2 TRACK " +
		"HISTORY ON a, b")
	f.Fuzz(func(t *testing.T, text string) {
		flows, err := Parse(text)
		lines := strings.Count(text, "\n") + 1
		if mistake, ok := errors.AsType[*Error](err); err != nil &&
			(!ok || mistake.Line < 1 || mistake.Line > lines || mistake.Fix == "") {
			t.Fatalf("an error with no place or no fix: %v", err)
		}
		for _, flow := range flows {
			if flow.Name == "" || len(flow.From.Parts) == 0 || len(flow.Into.Parts) == 0 {
				t.Fatalf("a flow lacks a name: %+v", flow)
			}
			for _, option := range flow.Options {
				if len(option.Values) == 0 || option.Values[0] == "" || option.Line < flow.Line || option.Line > lines {
					t.Fatalf("an option has no value or place: %+v", option)
				}
			}
		}
	})
}
