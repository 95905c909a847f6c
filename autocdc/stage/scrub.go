package stage

import (
	"bytes"
	"errors"
	"regexp"
	"slices"

	"github.com/varve-cdc/varve/internal/mask"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// ScrubForgotten takes what was forgotten out of a flow's state. The indexes of those tables are emptied, and the
// next start rebuilds them. The tables are as the flow's writer has found them. The store still has to be purged.
func ScrubForgotten(store *state.Store, tables []merge.Snapshot, forgotten map[record.Name]*Forgotten) error {
	err := eachForgotten(tables, forgotten, func(stored merge.Stored, n tableMeta, f *Forgotten) error {
		return errors.Join(f.scrubEvents(store, stored, n.Feed), f.scrubMarks(store, stored, n.Parts))
	})
	for name := range forgotten {
		if err == nil {
			_, err = store.Space(spaceOf(name)).Recover("")
		}
	}
	return err
}

// ScrubShare is ScrubForgotten for a writer with Config.Shared, whose indexes cannot be rebuilt.
func ScrubShare(store *state.Store, tables []merge.Snapshot, forgotten map[record.Name]*Forgotten) error {
	return eachForgotten(tables, forgotten, func(stored merge.Stored, n tableMeta, f *Forgotten) error {
		batch, _ := sharedBatch(stored)
		if n.Feed != nil {
			n.Feed.Batch = batch
		}
		index := store.Space(spaceOf(stored.Name))
		if err := reachShared(index, stored); err != nil {
			return err
		}
		if err := f.scrubEvents(store, stored, n.Feed); err != nil {
			return err
		}
		return f.scrubIndex(index, stored)
	})
}

func eachForgotten(
	tables []merge.Snapshot, forgotten map[record.Name]*Forgotten, do func(merge.Stored, tableMeta, *Forgotten) error,
) error {
	for _, table := range tables {
		stored := table.Stored()
		if forgotten[stored.Name] == nil {
			continue
		}
		n, err := parseTableMeta(stored)
		if err == nil {
			err = do(stored, n, forgotten[stored.Name])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ColumnsOf returns the places of a column and of those that it has replaced, which are named after it.
func ColumnsOf(table merge.Table, name string) (places []int) {
	named := regexp.MustCompile(`^` + regexp.QuoteMeta(name) + `(__\d+)?$`)
	for at, column := range table.Columns {
		if named.MatchString(column.Name) {
			places = append(places, at)
		}
	}
	return places
}

func (f *Forgotten) places(table merge.Table) (places []int) {
	for _, name := range f.Columns {
		places = append(places, ColumnsOf(table, name)...)
	}
	return slices.DeleteFunc(places, func(at int) bool { return slices.Contains(table.Keys, at) })
}

func (f *Forgotten) scrubEvents(store *state.Store, stored merge.Stored, committed *feedMeta) error {
	if committed == nil {
		return nil
	}
	own := &feed{events: store.Space(spaceOf(stored.Name) + eventsEnding)}
	if err := own.recover(committed, stored.Name, stored.Flow); err != nil {
		return err
	}
	update := own.events.Update()
	columns := f.places(stored.Table)
	err := revise(own.events, update, func(key, value []byte) []byte {
		rowKey, isAwaited := bytes.CutPrefix(key, []byte(tombstonePrefix))
		switch {
		case bytes.HasPrefix(key, []byte(keyChangePrefix)):
			return scrubKeyNote(value, func(key []byte) bool { return f.HasKey(&stored.Table, key) }, columns)
		case key[0] == reservedPrefix && !isAwaited:
			return value
		case f.HasKey(&stored.Table, rowKey):
			return nil
		case isAwaited || columns == nil:
			return value
		}
		e := parseStoredEntry(historyItem{order: key, value: value})
		e.Row = mask.Blanked(e.Row, columns, 0)
		e.filled = mask.Blanked(e.filled, columns, 0)
		return appendStoredEntry(nil, &e)
	})
	if err != nil {
		return err
	}
	own.swept = nil // The place at which the sweep stopped is a key, perhaps a forgotten one.
	if err := own.save(update); err != nil {
		return err
	}
	return update.Amend()
}

func (f *Forgotten) scrubIndex(index *state.Space, stored merge.Stored) error {
	update := index.Update()
	columns := f.places(stored.Table)
	err := revise(index, update, func(key, value []byte) []byte {
		if f.HasKey(&stored.Table, key) {
			return nil
		} else if columns == nil {
			return value
		}
		parse := parseOpenVersion
		if hasOrder(key, stored) {
			parse = parseStoredVersion
		}
		v := parse(value)
		v.Row = mask.Blanked(v.Row, columns, 0)
		v.Latest = mask.Blanked(v.Latest, columns, 0)
		return appendStoredVersion(nil, v)
	})
	if err != nil {
		return err
	}
	return update.Amend()
}

// hasOrder reports whether a key of an index goes on after the row's key.
func hasOrder(key record.Row, stored merge.Stored) bool {
	for range stored.Keys {
		_, key = key.Next()
	}
	return len(key) > 0
}

// revise has an update give each key of a space the value that next returns for it, or remove it for nil.
func revise(space *state.Space, update *state.Update, next func(key, value []byte) []byte) error {
	cursor, err := space.Cursor()
	if err != nil {
		return err
	}
	defer cursor.Close()
	return cursor.Between(nil, nil, func(key, value []byte) error {
		if revised := next(key, value); !bytes.Equal(revised, value) {
			return update.Set(key, revised)
		}
		return nil
	})
}
