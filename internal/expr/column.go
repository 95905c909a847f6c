package expr

import (
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/collate"
	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/record"
)

// bareName finds what a name stands for: a lambda's parameter, a column, or a function that needs no parentheses.
func (c *compiler) bareName(offset int, name string) *node {
	if n := c.variableNamed(offset, name); n != nil {
		return n
	}
	isColumn := slices.ContainsFunc(c.columns, func(column record.Column) bool { return strings.EqualFold(column.Name, name) })
	if c.inSpark() && isBareClock(name) && !isColumn {
		return c.call(offset, &named{Name: name})
	}
	return c.bareColumn(offset, name)
}

// quotedName is exact, except that in Spark quotes do not make letter case matter.
func (c *compiler) quotedName(offset int, name string) *node {
	if n := c.variableNamed(offset, name); n != nil {
		return n
	}
	if c.inSpark() {
		return c.bareColumn(offset, name)
	}
	return c.quotedColumn(offset, name)
}

func (c *compiler) quotedColumn(offset int, name string) *node {
	if i := record.ColumnIndex(c.columns, name); i >= 0 {
		return c.columnAt(offset, i)
	}
	return c.unknownColumn(offset, name)
}

func (c *compiler) bareColumn(offset int, name string) *node {
	found := -1
	if record.ColumnIndex(c.columns, name) < 0 {
		for i, column := range c.columns {
			if !strings.EqualFold(column.Name, name) {
				continue
			}
			if found >= 0 {
				fix := "write " + sqlQuote(c.columns[found].Name, `"`) + " or " + sqlQuote(column.Name, `"`)
				return c.fail(offset, problemf(fix, "%s matches more than one column", quote(name)))
			}
			found = i
		}
	}
	if found >= 0 {
		return c.columnAt(offset, found)
	}
	return c.quotedColumn(offset, name)
}

// dottedColumn finds a column that is itself called meta.op, as in a flattened
// export. It returns the suffixes that are left, and nil where there is none.
func (c *compiler) dottedColumn(o *operand) (*node, []*suffix) {
	if o.Named == nil || o.Named.Call || o.Named.Literal != "" || record.ColumnIndex(c.columns, o.Named.Name) >= 0 ||
		c.variableNamed(o.Pos.Offset, o.Named.Name) != nil {
		return nil, o.Suffixes
	}
	name := o.Named.Name
	for i, s := range o.Suffixes[:min(len(o.Suffixes), maxDepth)] {
		if s.Field == "" {
			break
		}
		name += "." + s.Field
		if at := record.ColumnIndex(c.columns, name); at >= 0 {
			return c.columnAt(o.Pos.Offset, at), o.Suffixes[i+1:]
		}
	}
	return nil, o.Suffixes
}

func (c *compiler) columnAt(offset, i int) *node {
	column := c.columns[i]
	c.reads = append(c.reads, i)
	n := &node{typ: column.Type, offset: offset, column: &column, name: column.Name,
		eval: func(row record.Row) (record.Value, error) { return row.At(i), nil }}
	if !c.inSpark() {
		n.collation = collate.Of(column)
	}
	return n
}

func (c *compiler) unknownColumn(offset int, name string) *node {
	fix := "text goes in single quotes, as in " + sqlQuote(name, "'")
	if len(c.columns) > 0 {
		fix = "the nearest column is " + sqlQuote(ident.Nearest(name, ident.OfColumns(c.columns), 1)[0], `"`) + "; " + fix
	}
	return c.fail(offset, problemf(fix, "there is no column %s", quote(name)))
}
