package txlog

import (
	"context"
	"log/slog"
	"slices"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/record"
)

// CanScope reports whether the flow can tell a table's rows apart by a column, which may be -1, as the server does.
func CanScope(ctx context.Context, s capture.Selection, schema *record.Schema, column int) (bool, error) {
	if column < 0 || s.Masked(schema.Columns[column].Name) || s.Masked(schema.Field(column).Name) {
		return false, nil
	}
	if slices.Contains(schema.Keys, column) {
		return true, nil
	}
	return s.Stores(ctx, schema.Name, schema.Columns[column].Name, schema.Field(column))
}

// Kept is the rows of a table's detached partitions, which stay current in its history. A source keeps it in the Origin
// of the table's schema, and each later copy spares them. It is never modified, and nil is no rows.
type Kept struct {
	Column record.Field `json:"column"`
	Type   record.Type  `json:"type"`
	Spans  record.Spans `json:"spans"`
}

// Place returns that of the column in a schema, or -1.
func (k *Kept) Place(schema *record.Schema) int {
	if k == nil {
		return -1
	}
	at := schema.FieldIndex(k.Column)
	if at < 0 {
		return -1
	}
	if next, follows := k.Type.Following(schema.Columns[at].Type); !follows || !next.SharesColumn(schema.Columns[at].Type) {
		return -1
	}
	return at
}

// spansIn returns the spans in the type that one of a schema's columns has. It has none in any other than its own.
func (k *Kept) spansIn(schema *record.Schema, column int) (spans record.Spans) {
	if k.Place(schema) != column {
		return nil
	}
	now := schema.Columns[column].Type
	for _, span := range k.Spans {
		spans = append(spans, record.Span{From: k.Type.Convert(span.From, now), Below: k.Type.Convert(span.Below, now)})
	}
	return spans
}

// With returns these rows, and those that a scope covers.
func (k *Kept) With(schema *record.Schema, scope *record.Scope) *Kept {
	if len(scope.Spans) == 0 {
		return k
	}
	t := schema.Columns[scope.Column].Type
	return &Kept{Column: schema.Field(scope.Column), Type: t, Spans: k.spansIn(schema, scope.Column).With(t, scope.Spans)}
}

// Without returns these rows, less those that a scope's Spans have. The scope may be nil.
func (k *Kept) Without(schema *record.Schema, scope *record.Scope) *Kept {
	if scope == nil || k.Place(schema) != scope.Column {
		return k
	}
	t := schema.Columns[scope.Column].Type
	spans := k.spansIn(schema, scope.Column).Without(t, scope.Spans)
	if spans == nil {
		return nil
	}
	return &Kept{Column: k.Column, Type: t, Spans: spans}
}

// Spare returns a copy's scope, which may be nil, less these rows.
func (k *Kept) Spare(schema *record.Schema, scope *record.Scope) *record.Scope {
	at := k.Place(schema)
	if at < 0 || scope != nil && scope.Column != at {
		return scope
	}
	sparing := record.Scope{Column: at}
	if scope != nil {
		sparing = *scope
	}
	sparing.Spared = slices.Concat(sparing.Spared, k.spansIn(schema, at))
	return &sparing
}

// WarnOfUnkept says that on_detached_partition: keep cannot be applied to a table.
func WarnOfUnkept(log *slog.Logger, table record.Name) {
	log.Warn("the rows of detached partitions cannot be told from the others, so their versions are closed",
		"table", table.String())
}
