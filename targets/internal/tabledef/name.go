package tabledef

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/varve-cdc/varve/record"
)

// formatName returns namespace.table. A namespace that holds a dot or a quote is
// quoted, so the first bare dot always ends it.
func formatName(name record.Name) string {
	if strings.ContainsAny(name.Namespace, `."`) {
		name.Namespace = strconv.Quote(name.Namespace)
	}
	return name.String()
}

// parseName is the reverse of formatName.
func parseName(text string) record.Name {
	if quoted, err := strconv.QuotedPrefix(text); err == nil && text[0] == '"' {
		namespace, _ := strconv.Unquote(quoted) // QuotedPrefix has checked it
		return record.Name{Namespace: namespace, Table: strings.TrimPrefix(text[len(quoted):], ".")}
	}
	namespace, table, _ := strings.Cut(text, ".")
	return record.Name{Namespace: namespace, Table: table}
}

// CompareNames orders by namespace, then by table.
func CompareNames(a, b record.Name) int {
	return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Table, b.Table))
}

// Ending returns what the nth try, from 1, adds to the name of a table that is retired.
func Ending(suffix string, n int) string {
	if n == 1 {
		return suffix
	}
	return suffix + "_" + strconv.Itoa(n)
}

// IsDefault reports whether a namespace is the one that a source gives a table that names none.
func IsDefault(namespace string) bool { return namespace == "main" || namespace == "public" }
