package mysql

import (
	"context"
	"fmt"
	"maps"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/capture/mysql/internal/column"
	"github.com/varve-cdc/varve/capture/mysql/internal/statement"
	"github.com/varve-cdc/varve/record"
)

// The log has no rows for ALTER TABLE, so one that may change a value costs a copy. Two common kinds need none: a new
// column with a literal default, whose one value the flow is told, and a column that is only given more room.

// These are bits of sql_mode.
const (
	strictModes       = 1<<21 | 1<<22
	emptyStringIsNull = 1 << 32 // That is MariaDB's. MySQL's bit means something else, and only costs a copy.
)

// alteration is what one statement has done to a table's columns, beside renaming and dropping them.
type alteration struct {
	table    *table
	defined  []*statement.DefinedColumn
	added    []notedColumn
	defaults []record.Value // one for each of added
}

// judgeAlteration turns each Rewrite of a statement that needs no copy into a Touch.
func (r *run) judgeAlteration(effects []statement.Effect, sqlMode uint64) (a alteration) {
	for i, e := range effects {
		t := r.tables[e.Table]
		if e.Defined == nil || t == nil || !r.emits(t) || t.origin.Dropped {
			continue
		}
		a.table = t
		a.defined = append(a.defined, e.Defined)
		switch {
		case e.Kind != statement.Rewrite || r.mayLink(e.Table, effects, e.Defined):
		case e.Defined.Was != "" && r.keepsValues(t, e.Defined, sqlMode),
			e.Defined.Was == "" && r.addDefault(&a, e.Defined, sqlMode):
			effects[i].Kind = statement.Touch
		}
	}
	return a
}

// mayLink reports whether a column may be in the index of foreign keys, which a Rewrite has made anew.
func (r *run) mayLink(table record.Name, effects []statement.Effect, c *statement.DefinedColumn) bool {
	if child := r.cascades.family[table]; child != nil && indexOfColumn(child.Columns, c.Was) >= 0 {
		return true
	}
	return slices.ContainsFunc(effects, func(e statement.Effect) bool { return e.Kind == statement.AddForeignKey })
}

// keepsValues reports whether a modified column has the values that it had. Outside a strict mode the server replaces
// a NULL, or a character that the column can no longer hold, where it would otherwise refuse the statement.
func (r *run) keepsValues(t *table, c *statement.DefinedColumn, sqlMode uint64) bool {
	name := t.origin.spelled(c.Was)
	if r.ignores(t.name, t.origin, name) {
		return true
	}
	was, isKnown := t.origin.Declared[name]
	return isKnown && c.Type.Widens(was) && sqlMode&strictModes != 0 && !r.selection.Compared(t.name)
}

// addDefault notes the value that the rows have in a new column, and reports whether it could.
func (r *run) addDefault(a *alteration, c *statement.DefinedColumn, sqlMode uint64) bool {
	t := a.table
	precision, scale := c.Type.Digits()
	added, _ := columnOf(c.Type.Name, precision, scale)
	added.Name = c.Name
	added.Unsigned = c.Type.Unsigned
	value, isSure := defaultOf(c, &added)
	if !isSure || len(value) == 0 && sqlMode&emptyStringIsNull != 0 ||
		!r.selection.TakesDefaults(t.name) || len(t.origin.Keys) == 0 {
		return false
	}
	a.added = append(a.added, noteColumns([]column.Column{added})...)
	a.defaults = append(a.defaults, value)
	return true
}

// defaultOf returns the value that the rows get with a new column. It reports false unless the server stores that just
// as the statement spells it.
func defaultOf(c *statement.DefinedColumn, added *column.Column) (record.Value, bool) {
	var text string
	switch {
	case c.Default != nil:
		text = *c.Default
	case !c.NotNull:
		return nil, false
	case added.Class == column.Enum:
		text = c.Type.Arguments[0]
	case added.Class != column.Text:
		text = "0"
	}

	var err error
	switch added.Class {
	case column.Text:
		return record.StringValue(text), !strings.HasSuffix(text, " ")
	case column.Enum:
		return record.StringValue(text), slices.Contains(c.Type.Arguments, text) && !strings.HasSuffix(text, " ")
	case column.Decimal:
		whole, fraction, _ := strings.Cut(text, ".")
		if !plainNumber.MatchString(text) || len(fraction) > added.Scale || added.Size > record.MaxPrecision {
			return nil, false
		}
		unscaled, _ := new(big.Int).SetString(whole+fraction+strings.Repeat("0", added.Scale-len(fraction)), 10)
		return record.DecimalValue(unscaled), true
	case column.Integer:
	case column.Double:
		if c.Type.Arguments != nil || !plainNumber.MatchString(text) {
			return nil, false
		}
	case column.Date:
		_, err = time.Parse(time.DateOnly, text)
	case column.DateTime:
		if _, err = time.Parse(time.DateTime, text); len(text) != len(time.DateTime) {
			return nil, false
		}
	default:
		return nil, false
	}
	if err != nil {
		return nil, false
	}
	row, err := added.AppendQueried(nil, []byte(text))
	return row.At(0), err == nil
}

var plainNumber = regexp.MustCompile(`^-?\d+(\.\d+)?$`)

// finishAlteration gives a table the columns that a statement has defined, after those that it has moved.
func (r *run) finishAlteration(ctx context.Context, a alteration) error {
	t := a.table
	if t == nil || t.origin.Dropped {
		return nil
	}
	o := t.origin
	o.Declared = map[string]statement.Type{}
	maps.Copy(o.Declared, t.origin.Declared)
	for _, c := range a.defined {
		o.Declared[o.spelled(c.Name)] = c.Type
	}
	var defaults record.Row
	for i, added := range a.added {
		switch {
		case o.column(o.spelled(added.Name)) != nil:
			return r.copyAgain(ctx, t, fmt.Sprintf("the column %q was dropped and added again", added.Name))
		case r.ignores(t.name, o, added.Name):
			continue
		case defaults == nil:
			defaults = record.NewRow(make([]record.Value, len(o.Columns))...)
		}
		o.Columns = append(slices.Clip(o.Columns), added)
		defaults = defaults.Append(a.defaults[i])
	}
	t.mapText = nil
	t.setOrigin(o)
	return r.writer.Add(record.Change{Schema: t.schema, Op: record.Describe, Row: defaults})
}

// declaredTypes returns a table's origin.Declared.
func (d *definition) declaredTypes() map[string]statement.Type {
	declared := map[string]statement.Type{}
	for _, c := range d.columns {
		if t, isPlain := statement.ParseType(d.types[c.Name]); isPlain {
			declared[c.Name] = t
		}
	}
	return declared
}
