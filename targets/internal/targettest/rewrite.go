package targettest

import (
	"testing"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// rewrittenTables returns a table as People gives it, and the same with another key, types that it cannot be widened to,
// a new column and a renamed one.
func rewrittenTables() (before, after merge.Table) {
	before = People("people")
	after = People("people")
	after.Columns = []record.Column{
		{Name: "old_id", Type: decimalType(22, 2)}, before.Columns[1], Column("code", record.String),
	}
	after.Keys = []int{2}
	after.Renamed = []int{0}
	after.Rewritten = true
	return before, after
}

// coded returns a version of the later table of rewrittenTables. An empty code is NULL.
func coded(id int64, code string, end int64) merge.Version {
	v := Person(id*100, "someone", 10, end)
	if code != "" {
		v.Row = v.Row.Append(record.StringValue(code))
	}
	return v
}

func rewriting(t *testing.T, connect Connect) {
	before, after := rewrittenTables()
	target := connect()
	flow := Acquire(t, target, "f")
	ids := flow.Insert(t, before, Person(1, "a", 10, 0), Person(2, "b", 10, 0))
	flow.Edit(t, before, func(plan merge.Plan) error { return plan.Remove(ids[1], Person(2, "b", 10, 0)) })

	ids = flow.Insert(t, after, coded(1, "x", 0), coded(2, "", 20), coded(3, "", 20))
	Expect(t, Open(t, target, after), merge.Filter{}, coded(1, "x", 0), coded(2, "", 20), coded(3, "", 20))

	t.Log("a later writer edits it by the new key, and erases by the former")
	after.Renamed = nil
	after.Rewritten = false
	flow = Acquire(t, target, "f")
	equal(t, "the table", flow.Tables()[0].Stored().Table, after)
	flow.Edit(t, after, func(plan merge.Plan) error {
		_, err := plan.Replace(ids[0], coded(1, "x", 30))
		return err
	})
	formerKeys := []record.Row{record.NewRow(record.IntValue(100)), record.NewRow(record.IntValue(200))}
	flow.erase(t, after.Name, merge.Erasure{Keys: formerKeys, FormerKey: []int{0}}, 1)
	Expect(t, Open(t, connect(), after), merge.Filter{}, coded(1, "x", 30), coded(3, "", 20))
}
