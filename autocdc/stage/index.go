package stage

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// A table's index holds the versions that a batch may have to change: each whole,
// with its place in the target. With it, closing a version reads nothing from the
// target. It holds nothing that the target cannot give back.
//
// Usually those are the open versions, under their keys. A late event of a Type 2
// feed may change any version, so there the index holds them all, in the form that a historyCursor reads.

// appendStoredVersion appends a value of the index: the version's place, start, end and row. An open version has no
// end, so its key's latest row is stored in that slot where there is one.
func appendStoredVersion(dst record.Row, v autocdc.StoredVersion) []byte {
	endOrLatest := v.End
	if v.Latest != nil {
		endOrLatest = record.Value(v.Latest)
	}
	dst = binary.AppendUvarint(binary.BigEndian.AppendUint64(dst, v.ID.File), v.ID.Offset)
	return append(dst.Append(v.Start).Append(endOrLatest), v.Row...)
}

// parseOpenVersion reads a value of an index that holds only open versions. Nil gives no version.
func parseOpenVersion(value []byte) autocdc.StoredVersion {
	v := parseStoredVersion(value)
	v.Latest = record.Row(v.End)
	v.End = nil
	return v
}

// parseStoredVersion reads a value of an index that holds closed versions too. Nil gives no version.
func parseStoredVersion(value []byte) (v autocdc.StoredVersion) {
	if value == nil {
		return v
	}
	offset, n := binary.Uvarint(value[8:])
	v.ID = merge.RowID{File: binary.BigEndian.Uint64(value), Offset: offset}
	v.Start, v.Row = record.Row(value[8+n:]).Next()
	v.End, v.Row = v.Row.Next()
	return v
}

// recoverIndex brings the index to the table's revision, by reading the table
// where the state was lost or another engine has moved the rows. The snapshot is
// nil for a table that does not exist yet.
func (t *table) recoverIndex(ctx context.Context, snapshot merge.Snapshot, config Config) error {
	if snapshot == nil {
		_, err := t.index.Recover("")
		return err
	}
	stored := snapshot.Stored()
	if intact, err := t.index.Recover(stored.Revision); intact || err != nil {
		return err
	}
	config.Logger.Info("rebuilding the key index from the target", "table", stored.Name.String())
	if config.Rebuilding != nil {
		if err := config.Rebuilding(); err != nil {
			return err
		}
	}
	update := t.index.Update()
	err := indexTable(ctx, snapshot, t.feed != nil && stored.Sequence != nil, update.Set)
	if err == nil {
		err = update.Stage(stored.Revision)
	}
	if err != nil {
		return fmt.Errorf("rebuilding the key index of %s: %w", stored.Name, err)
	}
	return update.Apply()
}

func indexTable(
	ctx context.Context, snapshot merge.Snapshot, withClosed bool, set func(key, value []byte) error,
) error {
	stored := snapshot.Stored()
	var key record.Row
	var order, value []byte
	return snapshot.Scan(ctx, merge.Filter{Current: !withClosed}, func(id merge.RowID, v merge.Version) error {
		key = appendPlaces(key[:0], v.Row, stored.Keys)
		if withClosed {
			order = stored.Sequence.AppendOrdered(order[:0], v.Start)
			key = appendInverted(key, order)
		}
		value = appendStoredVersion(value[:0], autocdc.StoredVersion{Version: v, ID: id})
		return set(key, value)
	})
}
