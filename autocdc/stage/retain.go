package stage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

const expiryReason = "retain has dropped the earlier versions"

// FeedExpiryReason is that of the gap before which retain has dropped versions of a feed's table. It is
// a time of the feed's own sequence, so unlike a database's gaps it says nothing of the table's completeness.
const FeedExpiryReason = "retain has dropped the feed's earlier versions"

// sequenceAt returns an instant as a sequence, or nil where the type is no time.
func sequenceAt(sequence record.Type, at time.Time) record.Value {
	const secondsPerDay = 86_400
	switch sequence.Kind {
	case record.Timestamp, record.TimestampTZ:
		return record.IntValue(at.UnixMicro())
	case record.TimestampNS, record.TimestampTZNS:
		return record.IntValue(at.UnixNano())
	case record.Date:
		// A version may have lasted to the end of its last day.
		return record.IntValue(at.Unix()/secondsPerDay - 1)
	default:
		return nil
	}
}

func (d *definition) checkRetain() error {
	if d.Retain > 0 && d.SCDType != 1 && sequenceAt(d.sequence, time.Time{}) == nil {
		return fault.Usage("retain needs versions that end at a time, and the sequence of %s is %s", d.Into, d.sequence).
			Fix("sequence by a date or a timestamp, or remove retain")
	}
	return nil
}

// Expire drops the versions that ended longer ago than their tables' Retain. It may be called
// between any two other calls, and does nothing while a first copy is under way. Open gives a table as it is now.
//
// With Config.Shared it must also be called before the first change. retain_share.go says why.
func (s *Stage) Expire(ctx context.Context, open func(context.Context, record.Name) (merge.Snapshot, error)) error {
	if s.batch.target != nil || s.progress == nil {
		return nil
	}
	recorded, err := s.recordedHorizons(ctx)
	if err != nil {
		return err
	}
	for _, t := range s.tables {
		if t.stored == nil || t.stored.Sequence == nil {
			continue
		}
		horizon, err := s.moveHorizon(ctx, t, recorded[t.options.Into], open)
		if err == nil && horizon != 0 {
			err = s.dropVersions(ctx, t, horizon)
		}
		if err != nil {
			return fmt.Errorf("dropping the old versions of %s: %w", t.options.Into, err)
		}
	}
	return nil
}

// moveHorizon returns the instant through which a table's versions are to be dropped now, once the target has a record
// of it. It returns zero where there is nothing to drop.
func (s *Stage) moveHorizon(
	ctx context.Context, t *table, recorded record.Stamp, open func(context.Context, record.Name) (merge.Snapshot, error),
) (record.Stamp, error) {
	horizon := max(record.StampOf(time.Now().Add(-t.options.Retain)), recorded)
	cutoff := sequenceAt(*t.stored.Sequence, horizon.Time())
	if cutoff == nil {
		// The sequence is no time, for which the table's next event is refused.
		return 0, nil
	}
	if t.options.Retain > 0 {
		snapshot, err := open(ctx, t.options.Into)
		if err != nil {
			return 0, err
		}
		found, err := hasEnded(ctx, snapshot, cutoff)
		if err != nil {
			return 0, err
		}
		if found {
			return horizon, s.recordExpiry(ctx, t, horizon)
		}
	}
	if recorded > t.expiredThrough {
		return recorded, nil
	}
	return 0, nil
}

// dropVersions takes those that have ended by a horizon out of the state, and then out of the table.
func (s *Stage) dropVersions(ctx context.Context, t *table, horizon record.Stamp) error {
	eraser, erases := s.config.Writer.(merge.Eraser)
	if !erases {
		return fault.Usage("the target cannot drop versions").Fix("remove retain")
	}
	cutoff := sequenceAt(*t.stored.Sequence, horizon.Time())
	if t.feed != nil {
		if err := t.expireState(cutoff); err != nil {
			return err
		}
	}
	var dropped int64
	// Around copies the state, since an older copy would still have the dropped versions.
	err := s.config.Around(ctx, func() (err error) {
		dropped, err = eraser.Erase(ctx, t.options.Into, merge.Erasure{EndedBy: cutoff})
		return err
	})
	if err != nil {
		return err
	}
	t.expiredThrough = horizon
	if dropped > 0 {
		s.config.Logger.Info("dropped the versions that retain no longer keeps",
			"table", t.options.Into.String(), "versions", dropped)
	}
	return nil
}

func hasEnded(ctx context.Context, snapshot merge.Snapshot, by record.Value) (bool, error) {
	found := errors.New("found")
	sequence := snapshot.Stored().Sequence
	err := snapshot.Scan(ctx, merge.Filter{Ranges: []record.Range{{Column: snapshot.Stored().EndName(), Max: by}}},
		func(_ merge.RowID, v merge.Version) error {
			if v.End != nil && sequence.Compare(v.End, by) <= 0 {
				return found
			}
			return nil
		})
	if errors.Is(err, found) {
		return true, nil
	}
	return false, err
}

// recordExpiry moves the beginning of a table's history, in a batch that has nothing else.
func (s *Stage) recordExpiry(ctx context.Context, t *table, cutoff record.Stamp) error {
	batch, err := s.config.Writer.Begin(ctx, uuid.NewString())
	if err != nil {
		return err
	}
	gap := record.Gap{Table: t.options.Into, To: cutoff, Reason: expiryReason}
	if t.feed != nil {
		gap.Reason = FeedExpiryReason
	}
	return batch.Commit(ctx, *s.progress, []record.Gap{gap})
}

// expireState drops a feed's versions that have ended, and of their entries. The entry that
// ended a key's last such version becomes its floor, below which no event is taken again.
func (t *table) expireState(cutoff record.Value) error {
	index, err := t.index.Cursor()
	if err != nil {
		return err
	}
	defer index.Close()
	cursor, err := t.feed.events.Cursor()
	if err != nil {
		return err
	}
	defer cursor.Close()
	sequence := *t.stored.Sequence
	events := historyCursor{cursor: cursor}
	versions := t.index.Update()
	entries := t.feed.events.Update()
	stored := historyCursor{cursor: index}
	err = expireKeyNotes(cursor, entries, func(key []byte) bool {
		stored.open(key)
		end := parseStoredVersion(stored.newest.value).End
		return end != nil && sequence.Compare(end, cutoff) <= 0
	})
	if err := errors.Join(err, stored.err); err != nil {
		return err
	}
	err = index.Between(nil, nil, func(place, value []byte) error {
		end := parseStoredVersion(value).End
		if end == nil || sequence.Compare(end, cutoff) > 0 {
			return nil
		}
		// A key's newest version comes first, and its entries are dropped with that one.
		if err := versions.Delete(place); err != nil || events.key != nil && bytes.HasPrefix(place, events.key) {
			return err
		}
		rest := record.Row(place)
		for range t.stored.Keys {
			_, rest = rest.Next()
		}
		events.open(slices.Clone(place[:len(place)-len(rest)]))
		ended := func(e *entry) bool { return e.order != nil && sequence.Compare(e.sequence(), end) <= 0 }
		for e := parseStoredEntry(events.after(nil)); ended(&e); {
			next := parseStoredEntry(events.after(e.order))
			if !ended(&next) {
				e.flags |= isFloor
				return entries.Set(events.place(e.order), appendStoredEntry(nil, &e))
			}
			if err := entries.Delete(events.place(e.order)); err != nil {
				return err
			}
			e = next
		}
		return nil
	})
	if err := errors.Join(err, events.err); err != nil {
		return err
	}
	// The entries go first, since versions are reached only through them.
	if err := entries.Amend(); err != nil {
		return err
	}
	return versions.Amend()
}

// belowFloor reports whether an order of the key under way is among what retain has dropped.
func (r *feedReconciler) belowFloor(order []byte, stored *entry) bool {
	return r.options.Retain > 0 && (stored.flags|parseStoredEntry(r.events.after(order)).flags)&isFloor != 0
}
