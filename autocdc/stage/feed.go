package stage

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// feed is what a table has beside its index when its events may come in any order.
type feed struct {
	// events holds each key's entries, in the form that a historyCursor reads.
	events *state.Space

	// order is the result of feedReader.describeOrder, once that is known.
	order string

	log *slog.Logger

	// counts are those of the batch under way.
	counts *monitor.Counts

	// tableEvents are the truncates or exports that have been reconciled, in order. Each concerns every key.
	tableEvents []arrival

	// emptied is the time of the first truncate that had no order, and so is not among tableEvents.
	emptied record.Value

	// optionsVersions are all the options under which entries have come.
	optionsVersions []optionsVersion

	horizon record.Value

	// swept is the key after which the next sweep begins.
	swept []byte

	// highest is a sequence that no stored entry exceeds.
	highest record.Value

	// unbounded says that highest is not known, as in a state from before it was stored.
	unbounded bool

	// rebuiltThrough is the highest sequence among the entries that were made from the table, or nil.
	rebuiltThrough record.Value

	// leavingOut says that the rows of the export under way are passed over.
	leavingOut bool

	// These fields are of the batch under way.
	latestHorizon, settledHorizon record.Value
	export                        entry
	keyChanges                    keyChanges

	// batchEvents counts the batch's events, which decides how far its sweep goes.
	batchEvents int
}

// arrival is an entry and its place in the order of arrival.
type arrival struct {
	entry

	// ordinal is zero for an entry of an earlier batch.
	ordinal uint64
}

// No row's key begins with reservedPrefix, which leaves room in the space of events for these keys.
const (
	reservedPrefix  = 0
	feedStateKey    = "\x00m"
	tombstonePrefix = "\x00e" // A row's key follows.
	keyChangePrefix = "\x00k" // The name of a keychange.Note follows.
)

// feedState is the stored form of what a feed knows of its whole table.
type feedState struct {
	TableEvents     [][]byte         `json:"marks"`
	Emptied         []byte           `json:"emptied,omitempty"`
	OptionsVersions []optionsVersion `json:"eras,omitempty"`
	Horizon         []byte           `json:"horizon"`
	Swept           []byte           `json:"swept"`
	Highest         []byte           `json:"highest"`
	Bounded         bool             `json:"bounded"`
	RebuiltThrough  []byte           `json:"rebuilt_through,omitempty"`
}

// CheckEvents returns the error with which a Stage would refuse a state folder that lacks the events behind a table.
// It changes nothing.
func CheckEvents(store *state.Store, c Committed, flow string) error {
	if c.meta.Feed == nil {
		return nil
	}
	table := c.Snapshot.Stored().Name
	reaches, err := store.Space(spaceOf(table) + eventsEnding).Reaches(c.meta.Feed.Batch)
	if err != nil || reaches {
		return err
	}
	return eventsLost(table, flow)
}

func eventsLost(table record.Name, flow string) error {
	return fault.StateLost(fault.Errorf("the state folder does not hold the events behind %s as it is now, "+
		"and without them late events would be misplaced", table).
		Fix("bring back the folder that last wrote it; or read the source again with `varve run --full-refresh %s`, "+
			"which keeps the old table under another name", flow))
}

// recover brings the kept events up to the table's last commit, if it had one. The
// target cannot give them back, so where they are lost it refuses to guess.
func (f *feed) recover(committed *feedMeta, table record.Name, flow string) error {
	var revision string
	if committed != nil {
		revision = committed.Batch
		f.order = committed.Order
	}
	switch reaches, err := f.events.Reaches(revision); {
	case err != nil:
		return err
	case !reaches && committed == nil:
		return fault.Errorf("the target has lost the table %s, which this flow was writing", table).
			Fix("restore it; or read the source again with `varve run --full-refresh %s`", flow)
	case !reaches:
		return eventsLost(table, flow)
	}
	if _, err := f.events.Recover(revision); err != nil {
		return err
	}
	return f.load()
}

func (f *feed) load() error {
	cursor, err := f.events.Cursor()
	if err != nil {
		return err
	}
	defer cursor.Close()
	encoded, err := cursor.Get([]byte(feedStateKey))
	if encoded == nil {
		return err
	}
	var m feedState
	if err := json.Unmarshal(encoded, &m); err != nil {
		return fault.StateLost(fmt.Errorf("the state folder is damaged: %w", err))
	}
	for _, value := range m.TableEvents {
		f.tableEvents = append(f.tableEvents, arrival{entry: parsePendingEntry(value)})
	}
	f.horizon = m.Horizon
	f.latestHorizon = m.Horizon
	f.settledHorizon = m.Horizon
	f.swept = m.Swept
	f.emptied = m.Emptied
	f.optionsVersions = m.OptionsVersions
	f.highest = m.Highest
	f.unbounded = !m.Bounded
	f.rebuiltThrough = m.RebuiltThrough
	return nil
}

func (f *feed) save(update *state.Update) error {
	m := feedState{
		Emptied: f.emptied, OptionsVersions: f.optionsVersions, Horizon: f.horizon, Swept: f.swept, Highest: f.highest,
		Bounded: !f.unbounded, RebuiltThrough: f.rebuiltThrough,
	}
	for i := range f.tableEvents {
		f.tableEvents[i].ordinal = 0
		m.TableEvents = append(m.TableEvents, appendPendingEntry(nil, &f.tableEvents[i].entry))
	}
	encoded, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return update.Set([]byte(feedStateKey), encoded)
}

// findTableEvent returns the place of the first truncate or export that is not before an order, and whether it has that
// very order.
func (f *feed) findTableEvent(order []byte) (int, bool) {
	return slices.BinarySearchFunc(f.tableEvents, order, func(m arrival, order []byte) int {
		return bytes.Compare(m.order, order)
	})
}

// addTableEvent records a truncate or an export.
func (f *feed) addTableEvent(m arrival) {
	switch at, known := f.findTableEvent(m.order); {
	case m.order == nil && f.emptied == nil:
		f.emptied = slices.Clone(m.At)
	case m.order != nil && !known:
		f.tableEvents = slices.Insert(f.tableEvents, at, m)
	}
}

// admit refuses a schema whose events could not be ordered beside the earlier ones.
func (f *feed) admit(r *feedReader, table record.Name) error {
	order := r.describeOrder()
	if f.order != "" && f.order != order {
		return fault.Usage("%s is ordered by %s, and its source now gives %s", table, f.order, order).
			Fix(startAfresh)
	}
	f.order = order
	return nil
}

// unbound deals with a change whose schema could not be bound. A tombstone or a
// truncate may come before anything that shows what the table looks like.
func (t *table) unbound(change *record.Change, cause error) error {
	switch {
	case change.Message == nil:
		return cause
	case t.feed == nil || t.stored != nil || t.latest != nil || t.options.Feed.SequenceBy != nil ||
		change.Op != record.Tombstone && change.Op != record.Truncate:
		return fmt.Errorf("%s: %w", change.Message.Place, cause)
	case change.Op == record.Tombstone:
		return nil
	}
	// Earlier events may yet come from another partition. The table cannot commit, but
	// it has no event for the truncate to touch, so that need not wait for a commit.
	e := entry{Event: autocdc.Event{
		At: record.IntValue(int64(change.Message.Time)), Cause: autocdc.CauseOf(autocdc.OpTruncate),
	}}
	if change.Message.Order != nil {
		e.order = append(appendLogBase(nil, change.Message.Order), rankTruncate)
	}
	t.feed.addTableEvent(arrival{entry: e})
	update := t.feed.events.Update()
	if err := t.feed.save(update); err != nil {
		return err
	}
	if err := update.Stage(""); err != nil {
		return err
	}
	return update.Apply()
}
