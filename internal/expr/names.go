package expr

import (
	"reflect"
	"slices"
	"strings"
)

// Names returns the words of an expression that may be columns, for a caller that has no columns yet.
// Plain says that it is one such word and nothing else, by itself or in spark(...).
func Names(text string) (names []string, plain bool) {
	tree, err := parse(text)
	if err != nil { // It is a column's exact name, or else compiling it reports that.
		for _, word := range Words(text) {
			names = append(names, word.Name)
		}
		return names, false
	}
	names = nameScope{}.namesIn(reflect.ValueOf(tree))
	return names, len(names) == 1 && isPlainName(tree)
}

func isPlainName(e *expression) bool {
	switch o := e.soleOperand(); {
	case o == nil || o.Signs != nil || o.Suffixes != nil:
		return false
	case o.Named != nil && o.Named.isSparkForm():
		return isPlainName(o.Named.First.Value)
	default:
		return o.Quoted != "" || o.Named != nil && !o.Named.Call
	}
}

// nameScope says which names are not columns, at some place in the syntax tree.
type nameScope struct {
	parameters []string
	inSpark    bool
}

// namesIn walks a part of the syntax tree. It uses reflection, so that it follows every rule that the grammar gains.
func (s nameScope) namesIn(part reflect.Value) (names []string) {
	switch part.Kind() {
	case reflect.Slice:
		for i := range part.Len() {
			names = append(names, s.namesIn(part.Index(i))...)
		}
	case reflect.Pointer:
		if part.IsNil() {
			return nil
		}
		switch rule := part.Interface().(type) {
		case *operand:
			names = s.columnOf(rule)
		case *named:
			s.inSpark = s.inSpark || rule.isSparkForm()
		case *argument:
			s.parameters = slices.Concat(s.parameters, rule.parameters())
		}
		for i := range part.Elem().NumField() {
			names = append(names, s.namesIn(part.Elem().Field(i))...)
		}
	}
	return names
}

// columnOf returns the name that an operand starts with, if that may be a column's.
func (s nameScope) columnOf(o *operand) []string {
	var name string
	switch {
	case o.Quoted != "":
		name = unquote(o.Quoted)
	case o.Named == nil || o.Named.Call || o.Named.Literal != "" || s.inSpark && isBareClock(o.Named.Name):
		return nil
	default:
		name = o.Named.Name
	}
	if slices.ContainsFunc(s.parameters, func(parameter string) bool { return strings.EqualFold(parameter, name) }) {
		return nil
	}
	return []string{name}
}

// WithoutNullTests returns a condition with TRUE in place of each test of whether one column is NULL.
func WithoutNullTests(text string) string {
	tokens, _ := tokensOf(text) // Compiling it reports that.
	is := func(at int, words ...string) bool {
		return at < len(tokens) &&
			slices.ContainsFunc(words, func(word string) bool { return strings.EqualFold(tokens[at].Value, word) })
	}
	for at := len(tokens) - 1; at >= 0; at-- {
		last := at + 2
		if is(last, "NOT") {
			last++
		}
		standsAlone := at == 0 || is(at-1, "(", "AND", "OR", "NOT", "WHEN")
		if standsAlone && is(at+1, "IS") && is(last, "NULL") {
			text = text[:tokens[at].Pos.Offset] + "TRUE" + text[tokens[last].Pos.Offset+len("NULL"):]
		}
	}
	return text
}
