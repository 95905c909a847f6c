package erase

import (
	"testing"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/record"
)

func TestTheSieveGoesByTheKeyThatAutoCDCDoes(t *testing.T) {
	name := spec.PlainTable("people")
	text := record.Type{Kind: record.String}
	forgotten := &stage.Forgotten{Table: name}
	forgotten.Keys = map[string]bool{forgotten.Digest("zora"): true}
	s := filter{
		writer:    plan.Writer{Input: spec.Input{AutoCDC: spec.AutoCDC{Keys: []string{"ID"}}}},
		forgotten: Tables{name: forgotten}, log: spec.LoggerOrSilence(nil),
	}
	schema := &record.Schema{Name: name, Columns: []record.Column{{Name: "id", Type: text}, {Name: "ID", Type: text}}}
	insert := func(other, key string) record.Change {
		return record.Change{
			Schema: schema, Op: record.Insert, Row: record.NewRow(record.StringValue(other), record.StringValue(key)),
		}
	}
	if kept, err := s.apply([]record.Change{insert("zora", "amy"), insert("amy", "zora")}); err != nil || len(kept) != 1 ||
		string(kept[0].Row.At(1)) != "amy" {
		t.Errorf("it has kept %v", kept)
	}
}
