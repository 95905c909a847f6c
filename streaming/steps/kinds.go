package steps

import (
	"fmt"
	"time"

	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/record"
)

// kinds lists every kind of step.
func kinds() []kind {
	return []kind{
		value(readWhere),
		value(readSelect),
		value(readDrop),
		section(readExplode),
		value(readMask),
		section(readExpect),
		section(readDedupe),
		section(readAggregate),
		section(readTop),
		{"union", readUnion},
		section(readJoin),
		section(readAsOfJoin),
		value(readTransform),
		section(readExec),
	}
}

// kind is a key of the pipeline file, with the reader of its value.
type kind struct {
	key  string
	read func(option.Value, File) Step
}

// value returns the kind of a step whose value is not a section of options.
func value[S Step](read func(option.Value) S) kind {
	var zero S
	return kind{zero.Kind(), func(v option.Value, _ File) Step { return read(v) }}
}

// section returns the kind of a step that has options. A key that read does not ask for is refused.
func section[S Step](read func(*option.Section, File) S) kind {
	var zero S
	return kind{zero.Kind(), func(v option.Value, file File) Step {
		s := v.Section()
		defer s.Finish()
		return read(s, file)
	}}
}

// File is the rest of the pipeline file, for a step that names something in it. It reports what is wrong with a value.
type File interface {
	// Stream returns the ID of the flow or the source's table that a value names, and a short name for it.
	// A table is given the flow's watermark if the step has a bound in time.
	Stream(v option.Value, within time.Duration) (id, name string)

	// Table returns the table of a target that a value names.
	Table(v option.Value) (target string, table record.Name)
}

// Read reads an entry under steps. It returns nil, having reported the problem, where that names no kind of step.
func Read(v option.Value, file File) (step Step) {
	v.Key = "a step"
	s := v.Section()
	defer s.Finish()
	if len(s.Entries) != 1 && v.Node.Kind != option.ScalarNode {
		v.Report(fmt.Sprintf("a step has %d keys", len(s.Entries)),
			"begin each step with a dash and one key, and indent its options below that")
	}
	for _, k := range kinds() {
		if v := s.Get(k.key); v.Given() {
			step = k.read(v, file)
		}
	}
	return step
}
