package stage

import (
	"slices"
	"strings"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// metaGeneration marks the metadata columns. A table has them among its data columns, under fields that no source
// gives.
const metaGeneration = -1

// metaOption returns the name by which Options.Metadata asks for a column.
func metaOption(kind int) string {
	return [autocdc.MetaCount]string{"start_op", "end_op", "transaction", "position", "recorded_at"}[kind]
}

func metaColumn(kind int) (record.Column, record.Field) {
	column := record.Column{Name: "__" + strings.ToUpper(metaOption(kind)), Type: record.Type{Kind: record.String}}
	if kind == autocdc.MetaRecordedAt {
		column.Type.Kind = record.TimestampTZ
	}
	return column, record.Field{Name: column.Name, Generation: metaGeneration}
}

// IsMetadata reports whether a table's column is one that Options.Metadata asks for.
func IsMetadata(column string) bool {
	for kind := range autocdc.MetaCount {
		if own, _ := metaColumn(kind); own.Name == column {
			return true
		}
	}
	return false
}

func (o Options) wantsMeta(kind int) bool {
	return slices.Contains(o.Metadata, metaOption(kind)) && (kind != autocdc.MetaEndOp || o.SCDType != 1)
}

// admitMetadata gives a table the columns of metadata, and returns their places.
func (d *definition) admitMetadata(next *targetSchema, fed []int) (places []int, err error) {
	for kind := range autocdc.MetaCount {
		column, field := metaColumn(kind)
		if !d.wantsMeta(kind) {
			continue
		}
		if slices.ContainsFunc(fed, func(at int) bool { return strings.EqualFold(next.Columns[at].Name, column.Name) }) {
			return nil, fault.Usage("%s has a column %s, a name that metadata_columns needs", d.source.Name, column.Name).
				Fix("put it on except_column_list")
		}
		places = append(places, next.admit(column, field))
	}
	return places, nil
}

// newMetadata finds a table's metadata columns. It returns nil where the options ask for none.
func newMetadata(table targetSchema, options Options) *autocdc.Metadata {
	var places [autocdc.MetaCount]int
	for kind := range places {
		places[kind] = -1
		if options.wantsMeta(kind) {
			_, field := metaColumn(kind)
			places[kind] = slices.Index(table.fields, field)
		}
	}
	if slices.Max(places[:]) < 0 {
		return nil
	}
	return autocdc.NewMetadata(len(table.Columns), places)
}

// causeOf returns the cause of a change, which is valid until the next call.
func (s *Stage) causeOf(t *table, change *record.Change, op string) autocdc.Cause {
	if t.latest.Metadata == nil {
		return nil
	}
	var transaction, position record.Value
	if from := change.Transaction; from != nil && change.Op < record.Describe {
		position = record.Value(from.Position)
		if from.ID != "" {
			transaction = record.Value(from.ID)
		}
	} else if m := change.Message; m != nil {
		position = record.Value(m.Place.String())
	}
	s.cause = s.cause[:0].Append(record.Value(op)).Append(transaction).Append(position)
	return autocdc.Cause(s.cause)
}

// opOf names what a change does to its key, as far as that shows without the key's history.
func (t *table) opOf(op record.Op) string {
	switch {
	case op == record.Delete || op == record.Tombstone:
		return autocdc.OpDelete
	case op == record.Truncate:
		return autocdc.OpTruncate
	case op == record.Insert && t.feed == nil:
		return autocdc.OpInsert
	case op < record.Describe || t.feed != nil:
		return autocdc.OpUpdate
	case t.stored == nil || op == record.Part && t.parts.First:
		return autocdc.OpCopy
	default:
		return autocdc.OpResync
	}
}
