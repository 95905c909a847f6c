package erase

import (
	"context"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// Request is a request's part for the job.
type Request struct {
	// Table is the target's name for the table. The request has it beside this.
	Table record.Name `json:"-"`

	Flow   string      `json:"flow"`
	Source record.Name `json:"source"`
	Key    []keyPart   `json:"key,omitempty"`
	Column string      `json:"column,omitempty"`
	Allow  bool        `json:"allow,omitempty"`

	// ByFormerKey says that Key is of a key that the table no longer has.
	ByFormerKey bool `json:"by_former_key,omitempty"`

	Was    string `json:"was,omitempty"`    // the column's first name, which an old copy may have
	Joined bool   `json:"joined,omitempty"` // the job only looks into the table, which is clean by now

	hashed []hashedPart // for the command alone
}

// keyPart is the value of a key column, as the table has it.
type keyPart struct {
	Column string `json:"column"`
	Text   string `json:"text"`
}

func (f *Request) checkColumn(stored merge.Stored) error {
	names := ident.OfColumns(stored.Columns)
	switch at := slices.Index(names, f.Column); {
	case at < 0 && !f.Allow:
		return fault.Usage("%s has no column %q", stored.Name, f.Column).
			Fix("use one of %s", strings.Join(names, ", "))
	case slices.Contains(stored.Keys, at):
		return fault.Usage("the column %q is part of the key of %s", f.Column, stored.Name).
			Fix("forget keys one by one, with --key")
	case stage.IsMultiset(stored) && !f.Allow:
		return fault.Usage("%s has no key in its source, so its %s is a digest of the column %q too",
			stored.Name, record.RowID, f.Column).
			Fix("forget rows one by one, with --key; or put the column on except_column_list, " +
				"run once with --full-refresh, and drop the table that is set aside")
	}
	if field := stage.FieldsOf(stored)[f.Column]; field.Generation == 0 {
		f.Was = field.Name
	}
	return nil
}

// erasureOf says what to take out of a table, which may be an old copy with other columns.
func (f *Request) erasureOf(stored merge.Stored) (what merge.Erasure, err error) {
	if f.Column != "" {
		name := f.Column
		if f.Was != "" && record.ColumnIndex(stored.Columns, name) < 0 {
			name = f.Was
		}
		what.Columns = stage.ColumnsOf(stored.Table, name)
		for _, at := range what.Columns {
			if slices.Contains(stored.Keys, at) {
				return what, fault.Errorf("the column %q is part of the key of %s", stored.Columns[at].Name, stored.Name).
					Fix("drop that table, and run the command again")
			}
		}
		return what, nil
	}
	if stored.Flow == "" && isNumbered(stored.Table) {
		return what, fault.Errorf("%s was set aside, and has other rows under the same numbers", stored.Name).
			Fix("drop that table")
	}
	what.FormerKey = f.formerKey(stored)
	stored.Keys = what.KeyPlaces(stored.Table)
	var key record.Row
	for _, at := range stored.Keys {
		part := slices.IndexFunc(f.Key, func(part keyPart) bool { return part.Column == stored.Columns[at].Name })
		if part < 0 || len(f.Key) != len(stored.Keys) {
			return what, fault.Errorf("%s has another key", stored.Name).
				Fix("forget the row there by that key, or drop that table")
		}
		value, err := parseValue(stored.Columns[at], f.Key[part].Text)
		if err != nil {
			return what, fault.Errorf("%s has a key of another type", stored.Name).
				Fix("forget the row there by that key, or drop that table")
		}
		key = key.Append(value)
	}
	what.Keys = []record.Row{key}
	return what, nil
}

func (f *Request) count(ctx context.Context, snapshot merge.Snapshot) (versions int64, _ error) {
	stored := snapshot.Stored()
	what, err := f.erasureOf(stored)
	if err != nil {
		return 0, err
	}
	keys := what.KeyPlaces(stored.Table)
	var filter merge.Filter
	for i := range f.Key {
		filter.Ranges = append(filter.Ranges,
			record.Range{Column: stored.Columns[keys[i]].Name, Min: what.Keys[0].At(i), Max: what.Keys[0].At(i)})
	}
	err = snapshot.Scan(ctx, filter, func(_ merge.RowID, v merge.Version) error {
		concerned := what.Columns == nil ||
			slices.ContainsFunc(what.Columns, func(at int) bool { return v.Row.At(at) != nil })
		for i, r := range filter.Ranges {
			concerned = concerned && v.Row.At(keys[i]).Equal(r.Min)
		}
		if concerned && what.Reaches(stored.Table, v.Row) {
			versions++
		}
		return nil
	})
	return versions, err
}
