package config

import (
	"strings"

	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/internal/spec"
)

const quotingFix = `put a name that holds a dot, a star, a comma or a quote in double quotes: public."My.Table"`

// pattern reads source.namespace.table, or source.
func (v value) pattern() (source string, p spec.Pattern, ok bool) {
	parts, ok := v.dottedName()
	if !ok {
		return "", spec.Pattern{}, false
	}
	if len(parts) == 1 && len(parts[0]) == 1 {
		return parts[0][0], spec.Everything(), true
	}
	if len(parts) != 3 || len(parts[0]) != 1 {
		v.refuse("is not source.namespace.table", "write it as db.public.orders, db.public.* or db.*.*, with several in a list, or name a file or Kafka source alone; "+quotingFix)
		return "", spec.Pattern{}, false
	}
	return parts[0][0], spec.Pattern{Namespace: parts[1], Table: parts[2]}, true
}

func (v value) dottedName() ([]ident.Part, bool) {
	text, ok := v.text()
	if !ok {
		return nil, false
	}
	parts, err := ident.Split(text)
	if err != nil {
		v.refuse("is not a name: "+err.Error(), quotingFix)
		return nil, false
	}
	// Read as a literal, the syntax of a list or of another kind of pattern would
	// match nothing, and an exclusion would do nothing without a word.
	for i, span := range strings.Split(text, `"`) {
		if i%2 == 0 && strings.ContainsAny(span, ",?%[]{}|\\`'") {
			v.refuse("holds a character that needs quotes", "the only wildcard is *, and several names go in a list, as [a, b]; "+quotingFix)
			return nil, false
		}
	}
	return parts, true
}
