package stage

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// Config is what a Stage needs.
type Config struct {
	Flow   string
	Writer merge.Writer
	Store  *state.Store
	Logger *slog.Logger

	// Tables are the source tables that the flow follows at the start. Others may
	// join it later, with a copy.
	Tables []*record.Schema

	// Committed is what Survey makes of the writer's tables.
	Committed []Committed

	Options Router

	// Shared says that other writers have other keys in the same tables. Committed is then from SurveyShare.
	Shared bool

	// ReadGaps returns the target's gaps as they are now. A stage needs it if it is Shared, or a table is renamed.
	ReadGaps func(context.Context) ([]record.Gap, error)

	// Quarantine, unless nil, is the table to which a feed's bad records go.
	// Otherwise the first of them is an error.
	Quarantine *record.Name

	// Redact, unless nil, takes out of a bad record and its problem what may be neither stored nor printed.
	Redact func(*record.Message) *record.Message

	// Forgotten is what is kept out of tables, by the target's names for them.
	Forgotten map[record.Name]*Forgotten

	// Admit, unless nil, may refuse a source table that is not among Committed.
	Admit func(source record.Name) error

	// Suspended are open gaps, under the target's names, that the source does not know of.
	// The first commit records them, and a copy of a table ends its own.
	Suspended []record.Gap

	// Gaps are those that the target has. A copy of a table ends any that is open, whether or not the source still
	// knows of it.
	Gaps []record.Gap

	// Around, unless nil, is to call the target's commit. The batch's updates of the state are staged by then.
	Around func(ctx context.Context, commit func() error) error
	// Open returns a table as it was last committed. It is called for one whose versions are to be written again.
	Open func(context.Context, record.Name) (merge.Snapshot, error)

	// Rebuilding, unless nil, is called before the index of a table is read back from the target.
	Rebuilding func() error

	// RebuildsEvents lets a feed whose events are lost go on from its tables. rebuild.go says at what cost.
	RebuildsEvents bool
}

// Stage is the sink of an Auto CDC flow. One goroutine uses it, and after an
// error it can only be closed.
type Stage struct {
	config Config
	tables []*table

	// byName finds a table by its source's name.
	byName map[record.Name]*table

	// recent is the table of the last change.
	recent *table

	// quarantine is nil where bad records are errors.
	quarantine *quarantine

	batch  batch
	resync resync

	multisets multisets

	// lastStamp is that of the last change from a database.
	lastStamp record.Stamp

	// progress is the flow's progress as last committed.
	progress *merge.Progress

	// These are scratch memory.
	key, oldKey, row, order, value []byte
	at, cause                      record.Row
}

// Open brings the flow's state up to what it has committed.
func Open(ctx context.Context, config Config) (*Stage, error) {
	s := &Stage{config: config, progress: config.Writer.Progress(), byName: map[record.Name]*table{}}
	s.batch.pending.sorter = config.Store.NewSorter()
	s.resync.faults = NewFaults(config.Store)
	s.multisets = newMultisets(config.Store)
	s.batch.gaps = slices.Clone(config.Suspended)
	if config.Around == nil {
		s.config.Around = func(_ context.Context, commit func() error) error { return commit() }
	}
	if config.Quarantine != nil {
		if err := s.addQuarantine(ctx, *config.Quarantine); err != nil {
			return nil, err
		}
	}
	for _, c := range config.Committed {
		options, _ := config.Options(c.Source)
		if _, err := s.restore(ctx, c, options); err != nil {
			return nil, err
		}
	}
	for _, schema := range config.Tables {
		if s.mayTakeOver(schema.Name) {
			continue
		}
		if _, err := s.tableFor(ctx, schema.Name); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// restore takes up a table that the flow has committed.
func (s *Stage) restore(ctx context.Context, c Committed, options Options) (*table, error) {
	t := s.add(c.Source, options)
	t.stored = storedSchema(c.Snapshot.Stored().Table, c.meta)
	t.meta = c.meta
	t.checkpoint = c.Checkpoint
	t.followed = c.followed
	t.inGap = c.Resync
	for _, gap := range s.config.Gaps { // An outbox does not tell of an open gap again.
		if gap.Table == options.Into {
			t.noteGap(gap)
		}
	}
	return t, s.recover(ctx, t, c.Snapshot)
}

// spaceOf names the state of a table's index. With eventsEnding it names that of a feed's events.
func spaceOf(table record.Name) string { return table.Namespace + "\x00" + table.Table }

const eventsEnding = "\x00events"

func (s *Stage) add(source record.Name, options Options) *table {
	space := spaceOf(options.Into)
	options.forgotten = s.config.Forgotten[options.Into]
	options.shared = s.config.Shared
	t := &table{
		number:  len(s.tables),
		options: options,
		index:   s.config.Store.Space(space),
		parts:   parts{marks: s.config.Store.Space(space + marksEnding)},
		meta:    tableMeta{Namespace: source.Namespace, Table: source.Table},
	}
	if options.Feed != nil {
		t.followed = true
		t.feed = &feed{
			events: s.config.Store.Space(space + eventsEnding), log: s.config.Logger.With("table", options.Into.String()),
			counts: &s.batch.meter.Counts,
		}
	}
	s.tables = append(s.tables, t)
	s.byName[source] = t
	return t
}

// recover brings a table's state up to its snapshot, which is nil for a new table.
func (s *Stage) recover(ctx context.Context, t *table, snapshot merge.Snapshot) error {
	if err := s.rebuildEvents(ctx, t, snapshot); err != nil {
		return err
	}
	if t.feed != nil {
		if err := t.feed.recover(t.meta.Feed, t.options.Into, s.config.Flow); err != nil {
			return err
		}
	} else if err := t.recoverParts(); err != nil {
		return err
	}
	if s.config.Shared && snapshot != nil {
		return t.recoverShared(ctx, s.config.Store, snapshot)
	}
	return t.recoverIndex(ctx, snapshot, s.config)
}

// tableFor returns the table for a source table, which may be new to the flow.
func (s *Stage) tableFor(ctx context.Context, source record.Name) (*table, error) {
	if t := s.byName[source]; t != nil {
		return t, nil
	}
	if s.config.Admit != nil {
		if err := s.config.Admit(source); err != nil {
			return nil, err
		}
	}
	options, _ := s.config.Options(source)
	for _, other := range s.tables {
		if other.options.Into == options.Into && options.OfSteps { // Their one result is named after the table that they read.
			s.reassign(other, source)
			return other, nil
		}
		if other.options.Into == options.Into {
			return nil, fault.Usage("%s and %s would both be written to %s", other.meta.source(), source, options.Into).
				Fix("exclude one of them, or let `into` name the target alone")
		}
	}
	// Other writers may have created the table already.
	var others *targetSchema
	for _, snapshot := range s.config.Writer.Tables() {
		if stored := snapshot.Stored(); stored.Name == options.Into && s.config.Shared && stored.Revision == "" {
			others = storedSchema(stored.Table, tableMeta{})
		} else if stored.Name == options.Into {
			return nil, fault.Usage("%s would be written to %s, which holds the history of another table",
				source, options.Into).
				Fix("change `into`")
		}
	}
	t := s.add(source, options)
	t.stored = others
	return t, s.recover(ctx, t, nil)
}

// Write takes a chunk into the batch under way.
func (s *Stage) Write(ctx context.Context, chunk *record.Chunk) error {
	s.batch.meter.Take(chunk)
	var displaced []record.Gap
	for _, gap := range chunk.Gaps {
		if _, isHeld := s.holderOf(gap.Table); isHeld {
			displaced = append(displaced, gap)
		} else if err := s.takeGap(ctx, gap); err != nil {
			return err
		}
	}
	for i := range chunk.Changes {
		if err := s.take(ctx, &chunk.Changes[i]); err != nil {
			return err
		}
	}
	for _, gap := range displaced {
		if s.byName[gap.Table] == nil || gap.From == 0 { // Unless it has taken the table over, the gap is not that table's.
			continue
		}
		if err := s.takeGap(ctx, gap); err != nil {
			return err
		}
	}
	if chunk.End != nil {
		s.batch.settle(*chunk.End)
	}
	return nil
}

func (s *Stage) takeGap(ctx context.Context, gap record.Gap) error {
	if gap.IsLeftOut() {
		s.noteLeftOut(gap)
		return nil
	}
	t, err := s.tableFor(ctx, gap.Table)
	if err != nil {
		return err
	}
	t.noteGap(gap)
	gap.Table = t.options.Into
	s.batch.addGap(gap)
	return nil
}

func (s *Stage) take(ctx context.Context, change *record.Change) (err error) {
	if change.Op == record.Reject {
		return s.reject(change, change.Message.Problem)
	}
	t := s.recent
	if t == nil || t.latest.source != change.Schema {
		if t, err = s.tableOfChange(ctx, change); t == nil || err != nil {
			return err
		}
		change = s.multisets.withRowID(t, change)
		if t.feed == nil && change.Op.BeginsCopy() {
			if err := s.beforeCopy(ctx, t, change); err != nil {
				return err
			}
		}
		if t.latest == nil || t.latest.source != change.Schema {
			if bound, err := s.bind(ctx, t, change); !bound || err != nil {
				return err
			}
			if err := t.checkSharedColumns(); err != nil && s.config.Shared {
				return err
			}
		}
		s.recent = t
	}
	if t.feed != nil {
		return s.takeFromFeed(t, change)
	}
	return s.takeFromLog(ctx, t, change)
}

// Close drops what was not committed.
func (s *Stage) Close() error {
	if s.batch.target != nil {
		s.batch.target.Abort()
	}
	return errors.Join(s.batch.pending.clear(), s.multisets.changes.clear(), s.closeFeedRewrites(), s.resync.close())
}
