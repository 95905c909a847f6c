// Package flowsql reads the SQL of Spark's declarative pipelines, and gives it as the flows of a pipeline file.
// It knows no table's columns. Expressions stay text, which package expr reads by Spark's rules.
package flowsql

import (
	"fmt"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
)

// Error is a mistake in a file.
type Error struct {
	Line      int
	What, Fix string
}

func (e *Error) Error() string { return fault.Text(fmt.Sprintf("line %d: %s", e.Line, e.What), e.Fix) }

// Hint implements fault.Hinted.
func (e *Error) Hint() string { return e.Fix }

// Flow is an entry under flows.
type Flow struct {
	Line int
	Name string

	// Into has no parts for a flow that only another one reads.
	From, Into Name

	Watermark *Option
	Steps     []Option
	Appends   bool

	// IsMaterialized says that it is of a materialized view.
	IsMaterialized bool

	// IsPartial says that other flows read sources for its table, or work that table out again. Its options miss those.
	IsPartial bool

	// PartitionBy is nil, or is the option of that name for its table in the target.
	PartitionBy *Option

	// AutoCDC is nil for a flow without it.
	AutoCDC []Option
}

// Name is a dotted name, without its backticks.
type Name struct {
	Line  int
	Parts []string
}

func (n Name) String() string { return strings.Join(n.Parts, ".") }

// Option is a key of the pipeline file, with a value, a list of values, or a section of other options.
type Option struct {
	Line int // It is zero where it is that of the section around it.
	Key  string

	Values []string
	IsList bool

	Options   []Option
	IsSection bool
}

// Statement declares a table or a view, or a flow into one, or both.
type Statement struct {
	Line   int
	kind   statementKind
	target Name
	definition
	partitionBy *Option

	// query is nil for a table that gets its rows from flows. Cdc is nil unless it gives the events of AUTO CDC.
	query    *query
	cdc      *autoCDC
	flowName string
}

type statementKind uint8

const (
	flowOnly statementKind = iota
	streamingTable
	materializedView
	temporaryView
)

// Parse returns the statements of a file, or an *Error. It numbers the lines from one above base.
func Parse(text string, base int) ([]Statement, error) {
	tree, err := parse(text, base)
	if err != nil {
		return nil, err
	}
	statements := make([]Statement, len(tree.Statements))
	for i, s := range tree.Statements {
		statements[i].Line = s.Pos.Line
		switch {
		case s.Flow != nil:
			err = statements[i].readFlow(s.Flow)
		case s.Table != nil:
			err = statements[i].readTable(s.Table)
		default:
			statements[i].target = s.Legacy.name()
			err = statements[i].readAutoCDC(s.Legacy, s.Body)
		}
		if err != nil {
			return nil, err
		}
	}
	return statements, nil
}

func (s *Statement) readFlow(f *createFlow) (err error) {
	if f.Body != nil {
		s.target = f.Into.name()
		return s.readAutoCDC(f.Name, f.Body)
	}
	if !f.ByName {
		return &Error{f.Insert.Pos.Line, "a flow's INSERT goes by the names of the columns", "write INSERT INTO t BY NAME SELECT …"}
	}
	s.target = f.Insert.name()
	s.flowName = strings.Join(f.Name.name().Parts, "_")
	s.query, err = parseQuery(f.Query.tokens)
	return err
}

func (s *Statement) readTable(t *createTable) (err error) {
	s.target = t.Name.name()
	switch {
	case t.Streams:
		s.kind = streamingTable
	case t.Materializes:
		s.kind = materializedView
	default:
		s.kind = temporaryView
	}
	if t.Definition != nil {
		if s.definition, err = parseDefinition(t.Definition.tokens); err != nil {
			return err
		}
	}
	if t.Partitioning != nil {
		if err := s.readPartitioning(t.Partitioning.tokens); err != nil {
			return err
		}
	}
	switch {
	case t.Query != nil:
		s.flowName = strings.Join(s.target.Parts, "_")
		s.query, err = parseQuery(t.Query.tokens)
		return err
	case !t.Streams:
		return &Error{s.Line, "a view needs a query", "add AS SELECT …"}
	case t.Body != nil:
		return s.readAutoCDC(t.Name, t.Body)
	default:
		return nil
	}
}

func (s *Statement) readPartitioning(fields tokens) error {
	if len(fields) == 0 || s.kind == temporaryView {
		return &Error{s.Line, "PARTITIONED BY needs a stored table, and a column", "write PARTITIONED BY (region, days(at))"}
	}
	s.partitionBy = &Option{Line: fields[0].Pos.Line, Key: "partition_by", IsList: true}
	for _, field := range fields.split() {
		var text strings.Builder
		for i, token := range field {
			if isName(token) && isName(field.at(i-1)) {
				return mistakeAt(token, "name a column of the table, with no type", "unexpected %s", describe(token))
			}
			text.WriteString(unquote(token.Value))
		}
		s.partitionBy.Values = append(s.partitionBy.Values, text.String())
	}
	return nil
}

func (s *Statement) readAutoCDC(name *dottedName, b *body) (err error) {
	s.flowName = unquote(name.Parts[len(name.Parts)-1])
	if s.query, err = b.source(); err != nil {
		return err
	}
	s.cdc, err = b.autoCDC()
	return err
}

func (d *dottedName) name() Name {
	name := Name{Line: d.Pos.Line}
	for _, part := range d.Parts {
		name.Parts = append(name.Parts, unquote(part))
	}
	return name
}

func unquote(name string) string {
	if name[0] != '`' {
		return name
	}
	return strings.ReplaceAll(name[1:len(name)-1], "``", "`")
}
