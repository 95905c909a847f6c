package flowsql

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/participle/v2/lexer"

	"github.com/varve-cdc/varve/internal/ident"
)

// mostQueries bounds those that one table is made of. A view counts each time that it is read.
const mostQueries = 500

// Sources says, by name, whether the rows of each of a pipeline's sources can change.
type Sources map[string]bool

// dataset is a table or a view, with all that the statements say of it.
type dataset struct {
	name     Name
	declared *Statement   // It is nil where only a flow names it.
	flows    []*Statement // These give it its rows. One may be the statement that declares it.

	// rows is what its readers get, once it is compiled. IsOpen says that that is under way.
	rows   *stream
	isOpen bool

	// isRepeated says that a reader works its rows out again, from the source.
	isRepeated bool
}

func (d *dataset) isView() bool { return d.declared != nil && d.declared.kind == temporaryView }

// compiler keeps its first error.
type compiler struct {
	sources  Sources
	datasets []*dataset
	flows    []Flow
	err      error

	table
}

// table is the state of the table that is being compiled.
type table struct {
	name           string // It is that of its flow.
	line           int
	parts, helpers int
	depth, queries int
	isMaterialized bool
}

// Compile returns the flows for the statements of all a pipeline's files, or an *Error. A table has one flow, and one more
// for each part of its query that has to be a stream of its own. A view is compiled anew into each table that reads it.
func Compile(statements []Statement, sources Sources) ([]Flow, error) {
	c := &compiler{sources: sources}
	for i := range statements {
		c.declare(&statements[i])
	}
	for _, d := range c.datasets {
		if !d.isView() {
			c.compileTable(d)
		}
	}
	if c.err != nil {
		return nil, c.err
	}
	for i, flow := range c.flows {
		if d := c.datasetNamed(flow.Into); d != nil && d.isRepeated {
			c.flows[i].IsPartial = true
		}
	}
	return c.flows, nil
}

func (c *compiler) fail(at lexer.Token, fix, format string, args ...any) {
	if c.err == nil {
		c.err = mistakeAt(at, fix, format, args...)
	}
}

func (c *compiler) failAt(line int, fix, format string, args ...any) {
	if c.err == nil {
		c.err = &Error{line, fmt.Sprintf(format, args...), fix}
	}
}

// countQuery counts a query, and reports whether there are too many.
func (c *compiler) countQuery() bool {
	c.queries++
	return c.queries > mostQueries
}

func (c *compiler) datasetNamed(name Name) *dataset {
	parts := name.Parts
	if len(parts) == 2 && strings.EqualFold(parts[0], "LIVE") {
		parts = parts[1:]
	}
	at := slices.IndexFunc(c.datasets, func(d *dataset) bool { return slices.EqualFunc(d.name.Parts, parts, strings.EqualFold) })
	if at < 0 {
		return nil
	}
	return c.datasets[at]
}

func (c *compiler) declare(s *Statement) {
	d := c.datasetNamed(s.target)
	if d == nil {
		d = &dataset{name: s.target}
		c.datasets = append(c.datasets, d)
	}
	if s.kind != flowOnly {
		if d.declared != nil && (s.query != nil || d.declared.query != nil) {
			c.failAt(s.Line, "rename one of them", "%s is declared twice", s.target)
		}
		d.declared = s
	}
	if s.query != nil {
		if slices.ContainsFunc(d.flows, func(other *Statement) bool { return other.flowName == s.flowName }) {
			c.failAt(s.Line, "rename one of them", "the flow %q is declared twice", s.flowName)
		}
		d.flows = append(d.flows, s)
	}
}

// compileTable adds a table's flows, unless it has them.
func (c *compiler) compileTable(d *dataset) {
	if d.rows != nil || d.flows == nil || c.err != nil {
		return
	}
	first := d.flows[0]
	outer := c.table
	c.table = table{name: first.flowName, line: first.Line, isMaterialized: first.kind == materializedView}
	if _, isSource := c.sources[c.name]; isSource && first.cdc == nil {
		c.name += "_table"
	}
	defer func() { c.table = outer }()
	s := c.rowsOf(d, nil)
	flow := c.flowOf(s, first.Line, c.name)
	flow.Into = d.name
	flow.IsPartial = c.parts > 0
	if d.declared != nil {
		flow.PartitionBy = d.declared.partitionBy
	}
	d.rows = &stream{from: Name{Line: first.Line, Parts: []string{c.name}}, columns: s.columns, timeColumn: s.timeColumn}
	d.rows.changes = s.changes
	switch {
	case first.cdc != nil:
		flow.AutoCDC = first.cdc.options
	case s.isWindowed && !s.changes && first.kind != materializedView:
		flow.Appends = true
	default:
		d.rows.changes = s.changes || s.isWindowed
		if s.steps == nil { // With no step, the flow would pass a database's changes on as messages.
			flow.Steps = []Option{{Line: first.Line, Key: "select", Values: []string{"*"}, IsList: true}}
		}
	}
	c.flows = append(c.flows, flow)
}

// rowsOf returns those that a table's or a view's flows give it.
func (c *compiler) rowsOf(d *dataset, limits rankLimits) (s stream) {
	d.isOpen = true
	defer func() { d.isOpen = false }()
	for i, flow := range d.flows {
		rows := c.query(flow.query, nil, limits)
		if d.declared != nil && flow.cdc == nil {
			c.nameColumns(&rows, d.declared, flow)
		}
		switch first := d.flows[0]; {
		case i == 0:
			s = rows
		case d.declared != nil && d.declared.kind != streamingTable:
			c.failAt(flow.Line, "declare it as a STREAMING TABLE", "a flow cannot add to %s, which has only the rows of its query", d.name)
		case !first.cdc.equals(flow.cdc):
			c.failAt(flow.Line, "give all its flows AUTO CDC with the same clauses, or none of them",
				"the flows into %s differ in what they do with their rows", d.name)
		default:
			s = c.unite(flow.Line, s, rows, true)
		}
	}
	if d.declared == nil {
		return s
	}
	if d.declared.columns != nil && d.flows[0].cdc != nil {
		c.failAt(d.declared.Line, "choose them with COLUMNS, and cast them in the flow's query", "a table of AUTO CDC takes no list of columns")
	}
	s.steps = slices.Concat(s.steps, d.declared.expectations)
	return s
}

// nameColumns gives a flow's rows the columns that a table or a view has declared. Those with types go by name.
func (c *compiler) nameColumns(s *stream, declared, flow *Statement) {
	var names, entries []string
	for _, column := range declared.columns {
		names = append(names, column.name)
		value := quote(column.name)
		if flow != declared && s.columns != nil && indexFold(s.columns, column.name) < 0 {
			value = "NULL"
		}
		if len(column.typ) > 0 {
			entries = append(entries, fmt.Sprintf("spark(CAST(%s AS %s)) AS %s", value, spell(column.typ), quote(column.name)))
		}
	}
	switch {
	case names == nil:
	case len(entries) == len(names):
		for _, column := range s.columns {
			if indexFold(names, column) < 0 {
				c.failAt(flow.Line, "declare it, or leave it out of the query", "%s has no column %q", declared.target, column)
			}
		}
		s.add(declared.Line, list("select", entries))
		s.columns = names
	case entries != nil:
		c.failAt(declared.Line, definitionSyntax, "some columns have a type, and some have none")
	default:
		c.renameColumns(s, declared.Line, names)
	}
}

func (c *compiler) renameColumns(s *stream, line int, names []string) {
	if names != nil && len(names) != len(s.columns) {
		c.failAt(line, "list as many in the query, with no *", "the list has %d columns, and the query is not known to have so many", len(names))
	} else if names != nil {
		s.rename(line, names)
	}
}

// relation returns the rows of an entry of FROM.
func (c *compiler) relation(entry fromEntry, env environment, limits rankLimits) (s stream) {
	if entry.query != nil {
		s = c.query(entry.query, env, limits)
	} else {
		s = c.named(entry, env, limits)
	}
	w := entry.watermark
	if w == nil || c.err != nil {
		return s
	}
	line := w.value[0].Pos.Line
	c.setWatermark(&s, line, inSpark(w.value), w.delay)
	s.timeColumn = cmp.Or(w.name, unquote(w.value[0].Value))
	if w.name != "" {
		s.add(line, list("select", []string{"*", inSpark(w.value) + " AS " + quote(w.name)}))
		s.columns = nil
	}
	return s
}

func (c *compiler) named(entry fromEntry, env environment, limits rankLimits) stream {
	for _, bound := range slices.Backward(env) {
		if len(entry.name.Parts) == 1 && strings.EqualFold(entry.name.Parts[0], unquote(bound.name.Value)) {
			s := c.query(bound.query, bound.outer, limits)
			c.renameColumns(&s, bound.name.Pos.Line, bound.columns)
			return s
		}
	}
	d := c.datasetNamed(entry.name)
	changes, isSource := c.sources[entry.name.Parts[0]]
	switch {
	case d == nil || isSource && (d.isOpen || d.flows == nil || entry.prefersSource):
		return stream{from: entry.name, changes: changes || !isSource}
	case d.isOpen:
		c.fail(entry.first, "have one of them read a source", "%s is read by its own query, or by one that it reads", d.name)
	case d.flows == nil:
		c.fail(entry.first, "give it a query or a flow", "%s has no rows", d.name)
	case d.isView():
		return c.rowsOf(d, limits)
	case d.flows[0].cdc != nil:
		return c.currentRows(entry, d)
	default:
		c.compileTable(d)
	}
	if c.err != nil {
		return stream{}
	}
	return *d.rows
}

// currentRows returns those of a Type 1 table of AUTO CDC, as steps over its events.
func (c *compiler) currentRows(entry fromEntry, d *dataset) stream {
	cdc := d.flows[0].cdc
	if cdc.obstacle != "" {
		c.fail(entry.first, "read its events, or ask for it with `varve sql`", "no flow can read %s, which has %s", d.name, cdc.obstacle)
		return stream{}
	}
	d.isRepeated = true
	s := c.rowsOf(d, nil)
	line := entry.first.Pos.Line
	if cdc.sequence != nil {
		var order []string
		for _, text := range cdc.sequence {
			order = append(order, text+" DESC")
		}
		s.add(line, section(0, "top", list("keys", quoteAll(cdc.keys)), list("order_by", order)))
	}
	if cdc.deletes != "" {
		s.add(line, scalar("where", cdc.deletes+" IS NOT TRUE"))
	}
	s.columns = nil
	if cdc.only != nil {
		isListed := func(key string) bool { return indexFold(cdc.only, key) >= 0 }
		s.columns = slices.Concat(slices.DeleteFunc(slices.Clone(cdc.keys), isListed), cdc.only)
		s.add(line, list("select", quoteAll(s.columns)))
	} else if cdc.except != nil {
		s.add(line, list("drop", cdc.except))
	}
	s.changes = true
	s.timeColumn = ""
	return s
}

func quoteAll(names []string) (quoted []string) {
	for _, name := range names {
		quoted = append(quoted, quote(name))
	}
	return quoted
}

// nameOf returns the name under which a step can read a stream, which it makes a flow of if it has to.
func (c *compiler) nameOf(s stream) string {
	if s.steps == nil && s.watermark == nil {
		return ident.Join(s.from.Parts...)
	}
	c.parts++
	name := fmt.Sprint(c.name, "__", c.parts)
	c.flows = append(c.flows, c.flowOf(s, c.line, name))
	return name
}

// setWatermark gives a stream event time. A flow has that in front of its steps, so any so far become a flow of their own.
func (c *compiler) setWatermark(s *stream, line int, value, delay string) {
	if s.steps != nil || s.watermark != nil {
		s.from = Name{Line: line, Parts: []string{c.nameOf(*s)}}
		s.steps = nil
	}
	s.watermark = new(section(line, "watermark", scalar("column", value), scalar("delay", delay)))
}
