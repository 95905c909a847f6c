package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/postgres/internal/attnum"
	"github.com/varve-cdc/varve/record"
)

// A SELECT on a table also gives the rows of the tables that inherit from it, and so does its history,
// but for those that have a history of their own. The others are its heirs. Unlike partitions, heirs are
// published one by one, and logged under their own names and with their own columns. No index spans
// them, so nothing keeps two of their rows from sharing a key.

// inheritance gives the tables that inherit directly from each table. Partitions are not among them.
type inheritance map[uint32][]uint32

func readInheritance(ctx context.Context, conn *pgx.Conn) (inheritance, error) {
	rows, _ := conn.Query(ctx, `
		SELECT inhparent, inhrelid FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
		WHERE NOT c.relispartition AND c.relkind IN ('r', 'f') AND c.relpersistence <> 't' ORDER BY inhrelid`)
	children := inheritance{}
	var parent, child uint32
	_, err := pgx.ForEachRow(rows, []any{&parent, &child}, func() error {
		children[parent] = append(children[parent], child)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("listing the tables that inherit: %w", err)
	}
	return children, nil
}

// withDescendants returns some tables and all that inherit from them, each after its own descendants.
func (in inheritance) withDescendants(oids []uint32) []uint32 {
	var all []uint32
	seen := map[uint32]bool{}
	var visit func(oid uint32)
	visit = func(oid uint32) {
		if seen[oid] {
			return
		}
		seen[oid] = true
		for _, child := range in[oid] {
			visit(child)
		}
		all = append(all, oid)
	}
	for _, oid := range oids {
		visit(oid)
	}
	return all
}

// findHeirs sorts a table's descendants into its heirs and the rest. They have been assessed.
func (t *catalogTable) findHeirs(in inheritance, described map[uint32]*catalogTable, selection capture.Selection) {
	isHeir := map[uint32]bool{}
	var visit func(oid uint32)
	visit = func(oid uint32) {
		for _, childOID := range in[oid] {
			child := described[childOID]
			if child == nil || isHeir[childOID] {
				continue
			}
			if child.unusable == nil && selection.Match(child.Name) && !selection.Merges(t.Name, child.Name) {
				continue
			}
			isHeir[childOID] = true
			t.heirs = append(t.heirs, child)
			visit(childOID)
		}
	}
	visit(t.OID)
	for _, oid := range in.withDescendants(in[t.OID]) {
		if !isHeir[oid] {
			t.apart = append(t.apart, oid)
		}
	}
}

// conflicts returns a problem for each heir that one flow needs in the table's rows, and another apart from them.
func (t *catalogTable) conflicts(selection capture.Selection) (problems []capture.Finding) {
	for _, heir := range t.heirs {
		if t.unusable != nil || heir.unusable != nil || !selection.Match(heir.Name) {
			continue
		}
		if problem := selection.Conflict(t.Name, heir.Name); problem != nil {
			problems = append(problems, *problem)
		}
	}
	return problems
}

// assessHeirs is assess for the heirs of a table that has a key, or needs none.
func (s *source) assessHeirs(t *catalogTable, pub *publication, version int) {
	if t.keys == nil || len(t.heirs) == 0 {
		return
	}
	t.unchecked = true
	for _, heir := range t.heirs {
		if what, fix := s.heirProblem(t, heir, pub, version); what != "" && t.unusable == nil {
			t.unusable = &capture.Finding{Message: t.Name.String() + " " + t.through(heir, what), Fix: fix}
		}
	}
	if t.unusable != nil {
		return
	}
	for _, heir := range t.heirs {
		heir.inherited = true
		heir.needsFull = heir.needsFull || !heir.identifies(t.keys)
	}
}

// identifies reports whether the log gives a key's columns for the old rows of a table that has no partitions.
func (t *catalogTable) identifies(key []string) bool {
	identity := t.Leaves[0].Identity
	return t.Full || len(identity) > 0 && txlog.ContainsAll(identity, key)
}

func (s *source) heirProblem(t, heir *catalogTable, pub *publication, version int) (what, fix string) {
	table := quoteTable(heir.Name)
	unpublished := func(c catalogColumn) bool { return !c.inLog(pub.logsGenerated(version)) }
	switch {
	case !heir.Leaves[0].Logged:
		return "is unlogged or foreign, and so not in the log",
			fmt.Sprintf("ALTER TABLE %s SET LOGGED; or take it out of the inheritance with NO INHERIT.", table)
	case !heir.identifies(t.keys) && version >= generatedInLog && slices.ContainsFunc(heir.Columns, unpublished):
		return "has no key, and a generated column that is not published",
			fmt.Sprintf("ALTER TABLE %s ADD PRIMARY KEY (%s);", table, strings.Join(t.keys, ", "))
	case t.wholeRows && !heir.Full:
		return "has no replica identity that gives its whole rows", fullIdentity(heir)
	case heir.HasRowFilter || heir.HasColumnList:
		return "is published with a row filter or a column list", s.republish(heir)
	}
	return "", ""
}

// withHeirs returns some tables and their heirs, each once.
func withHeirs(tables []*catalogTable) []*catalogTable {
	var all []*catalogTable
	seen := map[uint32]bool{}
	for _, t := range tables {
		for _, member := range append([]*catalogTable{t}, t.heirs...) {
			if !seen[member.OID] {
				seen[member.OID] = true
				all = append(all, member)
			}
		}
	}
	return all
}

// hasHeirs reports whether a table's rows are in more than one table that is logged by itself.
func (st storage) hasHeirs() bool { return !st.Partitioned && len(st.Leaves) > 1 }

// indexHeirs notes which tables hold the rows of each heir. It follows any change of the tables' leaves.
func (f *follower) indexHeirs() {
	clear(f.holders)
	for _, t := range f.sortedTables() {
		if !t.shape.hasHeirs() {
			continue
		}
		for oid := range t.shape.Leaves {
			if oid != t.shape.OID {
				f.holders[oid] = append(f.holders[oid], t)
			}
		}
	}
}

// inheritedRelation returns an heir's relation as one of the tables that hold its rows reads it.
func (f *follower) inheritedRelation(ctx context.Context, heir *relation, t *table) (*relation, error) {
	r := heir.byHolder[t]
	if r != nil && r.boundTo == t.schema {
		return r, nil
	}
	if r == nil {
		r = &relation{message: heir.message}
		if err := f.redefineByHeir(ctx, r, t); err != nil {
			return nil, err
		}
		if heir.byHolder == nil {
			heir.byHolder = map[*table]*relation{}
		}
		heir.byHolder[t] = r
	}
	return r, f.bind(ctx, r, t)
}

// redefineByHeir numbers an heir's columns as those of the table that holds its rows. An heir has all
// that table's columns, under the same names, in any order and among others of its own.
func (f *follower) redefineByHeir(ctx context.Context, r *relation, t *table) error {
	if err := f.pollPast(ctx, t, nil); err != nil {
		return err
	}
	before := t.shape.table()
	after := t.shape.table()
	if t.isSighted() {
		after = t.sighting.table()
	}
	old, fitsOld := numberInherited(r.message, before)
	now, fitsNow := numberInherited(r.message, after)
	r.owner = t
	switch {
	case fitsOld && extends(old, now):
		r.numbers = old
	case fitsNow && (!fitsOld || extends(now, old)):
		r.numbers = now
		if err := f.takeColumns(ctx, t, t.shape.then(after)); err != nil {
			return err
		}
	default:
		r.keyless = true
		return f.doubt(t, "its columns changed, and the log of a table that inherits from it does not show how")
	}
	r.keyless = slices.ContainsFunc(t.shape.Keys, func(key int) bool {
		at := slices.Index(r.numbers, key)
		return at < 0 || r.message.Columns[at].Flags&1 == 0
	})
	if r.keyless {
		return f.doubt(t, "a table that inherits from it had, for a time, a replica identity without its key")
	}
	return nil
}

// numberInherited gives each logged column the number of the parent's column of its name and type, or
// zero. It reports whether all the parent's columns are there.
func numberInherited(m *pglogrepl.RelationMessage, parent attnum.Table) (numbers []int, complete bool) {
	found := 0
	for _, logged := range m.Columns {
		at := slices.IndexFunc(parent.Columns, func(c attnum.Column) bool {
			return c.Name == logged.Name && c.TypeOID == logged.DataType && c.Modifier == logged.TypeModifier
		})
		number := 0
		if at >= 0 {
			number = parent.Columns[at].Number
			found++
		}
		numbers = append(numbers, number)
	}
	return numbers, found == len(parent.Columns)
}

// extends reports whether one numbering of some columns has all that another has.
func extends(numbers, other []int) bool {
	return slices.EqualFunc(numbers, other, func(own, theirs int) bool { return theirs == 0 || own == theirs })
}

// isEmptiedBy reports whether a truncate of some tables leaves none of this one's rows.
func (t *table) isEmptiedBy(oids []uint32) bool {
	if !t.shape.hasHeirs() {
		return true
	}
	for oid := range t.shape.Leaves {
		if !slices.Contains(oids, oid) {
			return false
		}
	}
	return true
}

// isOmitted reports whether a selected table's rows are in no history.
func (t *catalogTable) isOmitted(named []record.Name) bool {
	return t.hindrance() != nil && (!t.inherited || slices.Contains(named, t.Name))
}
