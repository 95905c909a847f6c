package mysql

import (
	"errors"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/binlog"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// This file says where a value is that cannot be stored.

// badValue returns the error for a column of a row, which has at least its key.
func (t *table) badValue(column string, cause error, row record.Row) *txlog.ValueError {
	bad := &txlog.ValueError{Schema: t.schema, Column: column, Err: cause}
	for _, key := range t.schema.Keys {
		bad.Key = append(bad.Key, t.schema.Columns[key].Type.Format(row.At(key)))
	}
	return bad
}

// explainLogged names the value that the error of a row event is about, if it is about one.
func (t *table) explainLogged(err error) error {
	bad, ok := errors.AsType[*binlog.ColumnError](err)
	if !ok || fault.IsTransient(err) {
		return err
	}
	return t.badValue(bad.Column, bad.Err, bad.Row)
}

// explainQueried returns the error for one of the fields that a copy has read.
func (t *table) explainQueried(fields [][]byte, at int, cause error) error {
	columns := t.copy.definition.columns
	var row record.Row
	for i, field := range fields {
		longer, err := columns[i].AppendQueried(row, field)
		if err != nil {
			longer = row.Append(nil)
		}
		row = longer
	}
	return t.badValue(columns[at].Name, cause, row).WithFix()
}
