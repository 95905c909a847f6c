package format

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/varve-cdc/varve/record"
)

// origin is what a table must remember, as its schema's Origin holds it.
type origin struct {
	Columns []originColumn `json:"columns"`
	Keys    []string       `json:"keys,omitempty"`
}

type originColumn struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Inferred bool   `json:"inferred,omitempty"`
}

func (t *Table) origin() string {
	o := origin{Keys: t.keys}
	for _, c := range t.columns {
		o.Columns = append(o.Columns, originColumn{Name: c.Name, Type: c.Type.String(), Inferred: c.inferred})
	}
	text, _ := json.Marshal(o) // strings and booleans cannot fail
	return string(text)
}

// restore brings back the columns of an earlier run. What is declared now goes before them.
func (t *Table) restore(text string) error {
	if text == "" {
		return nil
	}
	unreadable := fmt.Errorf("%s was last written from another kind of source, or by a newer version\n  fix: rebuild it with run --full-refresh, or change `into`", t.name)
	var o origin
	if json.Unmarshal([]byte(text), &o) != nil {
		return unreadable
	}
	if t.keys = o.Keys; t.options.Columns != nil {
		return nil
	}
	for _, stored := range o.Columns {
		definition, ok := storedColumn(stored)
		if !ok {
			return unreadable
		}
		if fixed := t.respell(stored.Name); fixed.Type.Kind != 0 && t.find(stored.Name) == nil {
			definition.Type, stored.Inferred = fixed.Type, false
		}
		c := t.add(definition)
		c.inferred = stored.Inferred
		t.admit(c)
	}
	return nil
}

// storedColumn keeps the arrays of arrays and of JSON that a declaration would make JSON.
func storedColumn(stored originColumn) (Column, bool) {
	if inner, isArray := strings.CutPrefix(stored.Type, "array<"); isArray {
		element, ok := storedColumn(originColumn{Type: strings.TrimSuffix(inner, ">")})
		return Column{Name: stored.Name, Type: record.Type{Kind: record.Array, Element: &element.Type}}, ok
	}
	t, ok := parseType(stored.Type)
	return Column{Name: stored.Name, Type: t}, ok
}
