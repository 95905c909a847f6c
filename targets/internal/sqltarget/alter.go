package sqltarget

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
)

// Alteration is how a table's columns change. Each is given as it is to become.
type Alteration struct {
	Renamed        []Renaming
	Added, Widened []Column

	// Emptied says that the table has no rows, so that a column of Widened may take any type.
	Emptied bool
}

// Renaming is a column and the quoted name that it had.
type Renaming struct {
	Column
	From string
}

// Renames returns the clauses that rename the columns one at a time. They go by way
// of passing names, since two columns may trade theirs.
func (a Alteration) Renames(t *Table) []string {
	var away, back []string
	for _, r := range a.Renamed {
		passing := fmt.Sprintf("%s_%d", t.Mark, r.At)
		away = append(away, "RENAME COLUMN "+r.From+" TO "+passing)
		back = append(back, "RENAME COLUMN "+passing+" TO "+r.Quoted)
	}
	return append(away, back...)
}

// InView leaves out the renames of a version's bounds, which the view of the current rows does not show.
func (a Alteration) InView(t *Table) Alteration {
	a.Renamed = slices.DeleteFunc(slices.Clone(a.Renamed), func(r Renaming) bool { return r.At >= len(t.def.Columns) })
	return a
}

func (p *plan) prepareAlter(ctx context.Context, conn *sql.Conn, d Dialect) (*ddlIntent, error) {
	before := p.stored.layout(d)
	if p.next.view != "" {
		view, err := d.Describe(ctx, conn, before.beside(p.next.view))
		if err != nil {
			return nil, err
		}
		if !view.View { // Someone has dropped it, perhaps to free the name.
			p.next.view = ""
		}
	}
	o, err := d.Describe(ctx, conn, before.place)
	if err != nil {
		return nil, err
	}
	if !o.bears(before.Mark) {
		return nil, fault.Errorf("it is no longer the table that Varve made, which had the key index %s", before.Mark).
			Fix("restore that table")
	}
	p.table = p.next.layout(d)
	i := intentOn(p.next)
	i.Rewrite = p.rewritten
	return &i, fault.OfTargetTable(p.next.Name, p.compare(before, o.Columns, &i))
}

// compare works out the alteration and its intent. Found are the names of all the
// columns that the database has, among which may be a user's own.
func (p *plan) compare(before *Table, found []string, i *ddlIntent) error {
	d, a := before.dialect, &p.alteration
	had := len(p.stored.Columns)
	has := len(p.next.Columns)
	theirs := slices.DeleteFunc(slices.Clone(found), func(name string) bool {
		return slices.ContainsFunc(before.Columns, func(c Column) bool { return c.Name == name })
	})
	if p.rewritten && len(theirs) > 0 {
		return fault.Errorf("its rows are to be written again, which would empty the column %q that someone else has added",
			theirs[0]).
			Fix("move that column's values to another table, and drop the column")
	}
	a.Emptied = p.rewritten
	for at, c := range p.table.Columns {
		if slices.ContainsFunc(theirs, func(name string) bool { return d.FoldColumn(name) == d.FoldColumn(c.Name) }) {
			return fault.Errorf("the flow has a new column %q, and someone else has added one of that name", c.Name).
				Fix("rename theirs, or leave the flow's out with except_column_list")
		}
		if at >= has { // a bound, and those follow the data columns
			at -= has - had
		} else if at >= had {
			a.Added = append(a.Added, c)
			i.Add = append(i.Add, c.Name)
			continue
		}
		old := before.Columns[at]
		if old.Name != c.Name {
			a.Renamed = append(a.Renamed, Renaming{Column: c, From: old.Quoted})
			i.Renames = append(i.Renames, columnRename{Place: slices.Index(found, old.Name), From: old.Name, To: c.Name})
		}
		if old.SQL != c.SQL || p.rewritten && old.NotNull != c.NotNull {
			a.Widened = append(a.Widened, c)
		}
	}
	return nil
}
