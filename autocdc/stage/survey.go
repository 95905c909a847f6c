package stage

import (
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// Router returns a source table's options, and whether the flow selects it.
type Router func(source record.Name) (Options, bool)

// Committed is what a target holds of one source table.
type Committed struct {
	Source   record.Name
	Snapshot merge.Snapshot
	Origin   string

	// Checkpoint is the point through which the table is complete.
	Checkpoint record.Checkpoint

	// Stale says why the table needs a new copy. It is empty if it needs none.
	Stale string

	// Resync says that the user has asked for a new copy. Survey leaves it false.
	Resync bool

	meta     tableMeta
	followed bool
}

// Fields returns, for each of the table's columns, the source's column that feeds it.
func (c Committed) Fields() []record.Field {
	return storedSchema(c.Snapshot.Stored().Table, c.meta).fields
}

// IsInParts reports whether the table is being copied in parts.
func (c Committed) IsInParts() bool { return c.meta.Parts != nil }

// Ignores reports whether OnNewColumn keeps a column out of the table.
func (c Committed) Ignores(column string) bool { return slices.Contains(c.meta.Ignored, column) }

// Survey reads a flow's progress, which may be nil, and its tables. It returns the
// checkpoint from which the source is to go on, which is nil for a new flow, and
// the tables that the flow still feeds.
func Survey(progress *merge.Progress, tables []merge.Snapshot, route Router) (*record.Checkpoint, []Committed, error) {
	var start *record.Checkpoint
	var committed []Committed
	for _, snapshot := range tables {
		stored := snapshot.Stored()
		n, err := parseTableMeta(stored)
		if err != nil {
			return nil, nil, err
		}
		if n.Quarantine {
			continue
		}
		options, selected := route(n.source())
		if !selected || options.Into != stored.Name && options.Feed == nil {
			continue
		}
		if changed := whatChanged(stored, n, options); changed != "" {
			return nil, nil, fault.Usage("%s %s", stored.Name, changed).
				Fix(startAfresh)
		}
		if err := checkMasks(stored, n.Masks, options); err != nil {
			return nil, nil, err
		}
		c := Committed{Source: n.source(), Snapshot: snapshot, Origin: n.Origin, Checkpoint: stored.Checkpoint, meta: n}
		// A table that is ahead of the progress committed just before a crash. A feed's stamps are by the clock, so
		// its replay has later ones.
		ahead := progress == nil || stored.Checkpoint.Stamp >= progress.Checkpoint.Stamp &&
			stored.Checkpoint.Position >= progress.Checkpoint.Position ||
			options.Feed != nil && stored.Checkpoint.Position > progress.Checkpoint.Position
		c.followed = !n.Behind && (ahead || slices.Contains(progress.Tables, stored.Name))
		if c.followed && !ahead {
			c.Checkpoint = progress.Checkpoint
		}
		switch {
		case options.Feed != nil:
			// A feed cannot be copied again.
			c.followed = true
		case !c.followed:
			c.Stale = "the flow did not follow the table"
		case !n.Stored.equal(options.Stored) || n.admitsIgnored(options):
			c.Stale = "the choice of columns changed"
		case !n.Masks.equal(options.Masks):
			c.Stale = "the masks changed"
		}
		committed = append(committed, c)
		// There is no progress if the very first batch committed only its tables.
		start = &stored.Checkpoint
	}
	if progress != nil {
		start = &progress.Checkpoint
	}
	return start, committed, nil
}

// whatChanged says how options would give a stored table another meaning, or returns "".
func whatChanged(stored merge.Stored, n tableMeta, options Options) string {
	switch feed := options.Feed; {
	case (stored.Sequence == nil) != (options.SCDType == 1):
		return fmt.Sprintf("is stored as SCD type %d, and stored_as_scd_type is now %d", 3-options.SCDType, options.SCDType)
	case (n.Feed == nil) != (feed == nil):
		return "was written from another kind of source"
	case feed == nil:
		return ""
	case options.Into != stored.Name:
		return fmt.Sprintf("holds the events so far, and `into` now names %s", options.Into)
	case feed.Keys != nil && !sameSet(folded(feed.Keys), folded(keyNames(stored.Table))):
		return fmt.Sprintf("is stored with the keys (%s), and `keys` is now (%s)",
			strings.Join(keyNames(stored.Table), ", "), strings.Join(feed.Keys, ", "))
	case !slices.Equal(folded(feed.SequenceBy), folded(n.Feed.SequenceBy)):
		return fmt.Sprintf("is stored with sequence_by [%s], which is now [%s]",
			strings.Join(n.Feed.SequenceBy, ", "), strings.Join(feed.SequenceBy, ", "))
	default:
		return ""
	}
}

// folded returns names or expressions without their letter case and spaces.
func folded(texts []string) (plain []string) {
	for _, text := range texts {
		plain = append(plain, strings.ToLower(strings.Join(strings.Fields(text), "")))
	}
	return plain
}
