package mysql

import (
	"github.com/varve-cdc/varve/capture/mysql/internal/links"
	"github.com/varve-cdc/varve/record"
)

// Equal rows of a multiset share one link, whose key is the whole row, and whose value begins with their number.

// linkWriters are the ways in which a child's links change.
type linkWriters struct{ load, add, remove linkWriter }

func (r *run) linkWriters(c *child) linkWriters {
	store := r.cascades.store
	if !c.Counted {
		return linkWriters{load: store.Load, add: store.Add, remove: store.Remove}
	}
	return linkWriters{
		load:   recounting(store, 1, nil, store.Load),
		add:    recounting(store, 1, store.Remove, store.Add),
		remove: recounting(store, -1, store.Remove, store.Add),
	}
}

// recounting returns a linkWriter that changes a link's number of rows. It takes the link away with remove, unless
// that is nil, and puts it back with put.
func recounting(store *links.Store, by int64, remove, put linkWriter) linkWriter {
	return func(reference links.Reference, _ []byte, row record.Row) error {
		counted, err := store.Get(reference, row)
		if err != nil {
			return err
		}
		count := by
		if counted != nil {
			count += counted.At(0).Int()
		}
		if counted != nil && remove != nil {
			if err := remove(reference, row, counted); err != nil {
				return err
			}
		}
		if count <= 0 {
			return nil
		}
		return put(reference, row, append(record.Row{}.AppendInt(count), row...))
	}
}

// eachChild calls visit for each row that holds a reference, and so as often as a multiset has that row.
func (r *run) eachChild(c *child, reference links.Reference, visit func(record.Row) error) error {
	if !c.Counted {
		return r.cascades.store.Children(reference, visit)
	}
	return r.cascades.store.Children(reference, func(counted record.Row) error {
		count, row := counted.Next()
		for range count.Int() {
			if err := visit(row); err != nil {
				return err
			}
		}
		return nil
	})
}
