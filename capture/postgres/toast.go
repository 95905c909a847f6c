package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/record"
)

// PostgreSQL leaves a row's large (TOAST) values out of an update that does not touch them. While the table is being
// copied in parts, the flow may not have the row yet, and the update may move it to a page that has been read. So those
// values are fetched from the table. They may be newer than the update, which is why the table then has a gap. Any
// later change of them is in the log, so the row is right when the copy ends.

// newValue returns a column of the change being read. One that the update did not touch may be in the old tuple.
func (f *follower) newValue(at int) field {
	if at < 0 {
		return field{kind: pglogrepl.TupleDataTypeNull}
	}
	value := f.new[at]
	if value.kind == pglogrepl.TupleDataTypeToast && len(f.old) > 0 && f.old[at].kind == pglogrepl.TupleDataTypeText {
		return f.old[at]
	}
	return value
}

// isPartlyRead reports whether a copy in parts may have passed some of a table's pages.
func (f *follower) isPartlyRead(t *table) bool {
	parts := t.shape.Parts
	return parts != nil && t.shape.Gap == nil && (parts.Cursor != "" || f.copier.IsCopying(t.name))
}

// fetchUnchanged gives the update being read the values that it lacks. It leaves it as it is if the row has gone since,
// which the log has yet to show.
func (f *follower) fetchUnchanged(ctx context.Context, t *table, r *relation) error {
	var lacking []int
	for column, at := range r.places {
		if f.newValue(at).kind == pglogrepl.TupleDataTypeToast {
			lacking = append(lacking, column)
		}
	}
	if lacking == nil {
		return nil
	}
	values, err := f.queryRow(ctx, t, r, lacking)
	if errors.Is(err, errAltered) {
		if err := f.poll(ctx); err != nil || !f.isPartlyRead(t) {
			return err
		}
		values, err = f.queryRow(ctx, t, r, lacking)
	}
	if errors.Is(err, txlog.ErrNotNow) {
		return f.doubt(t, "the table was locked or altered during its copy")
	}
	if err != nil || values == nil {
		return err
	}
	for i, column := range lacking {
		value := field{kind: pglogrepl.TupleDataTypeText, text: values[i]}
		if values[i] == nil {
			value.kind = pglogrepl.TupleDataTypeNull
		}
		f.new[r.places[column]] = value
	}
	return f.openPartsGap(t)
}

// openPartsGap gives a table that was right so far a gap until the end of its copy.
func (f *follower) openPartsGap(t *table) error {
	if t.shape.Parts.GapFrom != 0 {
		return nil
	}
	sh := t.shape
	sh.Parts = new(*sh.Parts)
	sh.Parts.GapFrom = f.out.Stamp()
	t.amend(sh)
	f.out.PartsGap(t.name, sh.Parts, 0)
	return f.out.Add(record.Change{Schema: t.schema, Op: record.Describe})
}

// queryRow returns some columns of the row that the change being read has written, or nil if there is no such row.
func (f *follower) queryRow(ctx context.Context, t *table, r *relation, columns []int) (values [][]byte, _ error) {
	query, ok := f.rowQuery(t, r, columns)
	if !ok {
		return nil, errAltered
	}
	const forEver = 1 << 62
	_, err := within(ctx, forEver, func() (isVisible bool, _ error) {
		results, err := f.control.PgConn().Exec(ctx, query).ReadAll()
		if code := sqlState(err); code == codeLockNotAvailable {
			return false, txlog.ErrNotNow
		} else if strings.HasPrefix(code, classStatement) {
			return false, errAltered
		} else if err != nil {
			return false, err
		}
		row := results[1].Rows[0]
		if string(row[1]) != "t" {
			return false, errAltered
		}
		values = nil
		if row[2] != nil {
			values = row[3:]
		}
		return f.standby || sees(string(row[0]), f.xid), nil
	})
	return values, err
}

// rowQuery returns statements that give one row: the snapshot, whether the table is as the last poll found it, NULL if
// it lacks the key, and the columns. The columns are named as in that poll, which may be ahead of the log.
func (f *follower) rowQuery(t *table, r *relation, columns []int) (_ string, ok bool) {
	if !t.isSighted() {
		return "", false
	}
	nameOf := func(column int) string {
		if now := t.sighting.table().Find(t.followed[column].Number); now != nil {
			return quote(now.Name)
		}
		return "NULL"
	}
	selected := []string{"true"}
	for _, column := range columns {
		selected = append(selected, nameOf(column))
	}
	conditions := []string{t.rowsCondition()}
	for _, key := range t.schema.Keys {
		conditions = append(conditions, nameOf(key)+" = "+literal(string(f.newValue(r.places[key]).text)))
	}
	lacksKey := slices.ContainsFunc(t.schema.Keys, func(key int) bool {
		return f.newValue(r.places[key]).kind != pglogrepl.TupleDataTypeText
	})
	return fmt.Sprintf(`SET LOCAL lock_timeout = %s;
		SELECT pg_current_snapshot(), %s, found.* FROM (SELECT) one LEFT JOIN (SELECT %s FROM %s WHERE %s LIMIT 1) found ON true`,
		literal(tableLockTimeout), t.asSightedCondition(), strings.Join(selected, ", "), quoteTable(t.name),
		strings.Join(conditions, " AND ")), !lacksKey
}
