package flowsql

import (
	"slices"
	"strings"
)

// stream is a flow in the making: what it reads, and its steps so far.
type stream struct {
	from      Name
	watermark *Option
	steps     []Option

	// columns are the names of its columns, in order. They are nil where a star leaves them unknown.
	columns []string

	// timeColumn, unless empty, is the column that the user's watermark goes by.
	timeColumn string

	// changes says that its rows may change or leave. A window that the watermark closes does not count, and is windowed.
	changes, isWindowed bool
}

func scalar(key, value string) Option { return Option{Key: key, Values: []string{value}} }

func list(key string, values []string) Option { return Option{Key: key, Values: values, IsList: true} }

// section returns an option that has others. It leaves out the lists that are empty.
func section(line int, key string, options ...Option) Option {
	options = slices.DeleteFunc(options, func(o Option) bool { return o.IsList && o.Values == nil })
	return Option{Line: line, Key: key, IsSection: true, Options: options}
}

func (s *stream) add(line int, step Option) {
	step.Line = line
	s.steps = append(slices.Clip(s.steps), step)
}

func (s *stream) filter(conditions ...tokens) {
	for _, condition := range conditions {
		s.add(condition[0].Pos.Line, scalar("where", inSpark(condition)))
	}
}

// rename gives the columns, which must be known, other names.
func (s *stream) rename(line int, names []string) {
	if slices.Equal(names, s.columns) {
		return
	}
	entries := make([]string, len(names))
	timeColumn := ""
	for i, name := range names {
		entries[i] = quote(s.columns[i]) + " AS " + quote(name)
		if strings.EqualFold(s.columns[i], s.timeColumn) {
			timeColumn = name
		}
	}
	s.add(line, list("select", entries))
	s.columns = names
	s.timeColumn = timeColumn
}

// flowOf returns a stream as a flow of the table that is being compiled.
func (c *compiler) flowOf(s stream, line int, name string) Flow {
	return Flow{Line: line, Name: name, From: s.from, Watermark: s.watermark, Steps: s.steps, IsMaterialized: c.isMaterialized}
}
