package mysql

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/varve-cdc/varve/capture/mysql/internal/binlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// maxOverlayBytes bounds what a window's changes may take. Past it, a new snapshot is taken.
const maxOverlayBytes = 64 << 20

// snapshot gives the rows that some tables have at one exact place in the log.
//
// MySQL cannot share a read view between connections, nor say where in the log
// a view is. The usual answer is to stop all writes while the views are opened,
// with a global lock that managed servers forbid and that queues every writer
// behind the slowest query. Here the views are left inexact, and corrected:
//
//  1. From is read before any view is opened. All that precedes it is visible,
//     and the stream has read nothing that follows it.
//  2. End is read after the last one is. A transaction is logged before it is
//     visible, so no view holds anything that follows end.
//  3. So only rows changed in the window between them, a few milliseconds, can
//     differ between a view and the state at end. As the stream passes through
//     the window, each such key's last row goes into its table's overlay.
//  4. When the stream is at end, a table's rows are those of the views whose
//     keys are not in the overlay, and those of the overlay.
//  5. Every view holds its tables' metadata locks from before the catalog and
//     end are read, so their definitions hold still. A statement on one of them
//     in the window spoils the snapshot, and another is taken.
//  6. So does a cascade that may reach one of them, whose rows are not in the log.
//     That is far more common, so for such tables openNarrowly keeps the window short.
type snapshot struct {
	from     *cursor
	rowsFrom *cursor // where the window begins for rows; from, or later
	end      *mark
	views    []*wire.Conn

	tables  []*table
	scanned []*table // those of them that take a view along
	gone    []*table // those that have a history, and that the catalog lacks
	verdict error    // why the flow must stop at end, if the log has not said so by then

	keyless []record.Name // the tables and loads that have no key
	written []record.Name // those of them whose changes have spoiled it
	held    bool          // nothing wrote to those from before the views until end

	halfMade []record.Name // the tables that the catalog showed with no engine or column

	family family                 // as the catalog has it
	edges  map[record.Name][]edge // of the family; nil unless one of its children is read
	loads  map[record.Name]*table // the children whose links are to be loaded

	sinceCatalog bool // the stream is past from
	inWindow     bool // and past rowsFrom
	spoiled      bool
	overlayBytes int
}

// tableCopy is one table's part in a snapshot.
type tableCopy struct {
	definition *definition           // nil for a table that is gone
	overlay    map[string]record.Row // by key; an empty row was deleted
	otherKey   bool                  // the copy brings another key than the table had until then
}

// visibleNow returns a point in the log before which every transaction is
// visible. Without GTIDs, that holds for a table only once it has been drained.
func (s *server) visibleNow(ctx context.Context) (c *cursor, err error) {
	c = &cursor{dialect: s.dialect, server: s.identity}
	if s.dialect == binlog.MariaDB {
		if c.place, err = s.snapshotPlace(ctx); err != nil {
			return nil, err
		}
		// A concatenation with NULL is empty, which would pass for the start of the log.
		c.gtids, err = s.gtids(ctx,
			fmt.Sprintf("COALESCE(BINLOG_GTID_POS(%s, %d), 'unknown')", wire.Literal(c.place.File), c.place.Offset))
		return c, err
	}
	end, err := s.markEnd(ctx)
	if err != nil {
		return nil, err
	}
	c.place = end.place
	if s.hasGTIDs() {
		c.gtids, err = s.gtids(ctx, "@@global.gtid_executed")
	}
	return c, err
}

// visibleAhead is visibleNow for a stream that is under way. That may have read a
// transaction which is not visible yet, as while the server waits for a replica to
// confirm it. It would be in neither the views nor the overlay.
func (r *run) visibleAhead(ctx context.Context) (*cursor, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		visible, err := r.server.visibleNow(ctx)
		switch {
		case err != nil:
			return nil, err
		case r.cursor.gtids == nil || visible.gtids == nil:
			visible.gtids = nil
			return visible, nil
		case visible.gtids.Contains(r.cursor.gtids):
			return visible, nil
		case pause == 256*time.Millisecond:
			r.log.Info("waiting for transactions that the server has logged to become visible, before the copy can begin")
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

func (s *server) snapshotPlace(ctx context.Context) (binlog.Place, error) {
	err := s.control.Exec(ctx, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
		"START TRANSACTION WITH CONSISTENT SNAPSHOT")
	if err != nil {
		return binlog.Place{}, err
	}
	rows, err := s.control.Query(ctx, "SHOW SESSION STATUS LIKE 'binlog_snapshot_%'")
	if err == nil {
		err = s.control.Exec(ctx, "COMMIT")
	}
	if err != nil {
		return binlog.Place{}, err
	}
	status := map[string]string{}
	for _, row := range rows {
		status[row[0]] = row[1]
	}
	return parsePlace(status["Binlog_snapshot_file"], status["Binlog_snapshot_position"])
}

// takeSnapshot looks for tables that need a copy and opens views of them. From
// is where a stream that has read nothing yet starts, or else nil.
func (r *run) takeSnapshot(ctx context.Context, from *cursor) (err error) {
	s, err := r.planSnapshot(ctx, from)
	if err != nil {
		return err
	}
	if len(s.tables)+len(s.gone) == 0 && s.verdict == nil && !r.changesFamily(s) {
		r.confirmFamily()
		r.snapshot = nil
		return nil
	}
	if from == nil {
		// If the views cannot be had yet, the restart that follows loses no work.
		if err := r.writer.Barrier(); err != nil {
			return err
		}
		if s.from, err = r.visibleAhead(ctx); err != nil {
			return err
		}
	}
	s.rowsFrom = s.from
	if s.edges != nil && r.cascades.needed {
		err = r.openNarrowly(ctx)
	} else {
		err = r.openPlainly(ctx)
	}
	if errors.Is(err, errContended) {
		return r.takeSnapshot(ctx, from)
	}
	if wire.Code(err) == codeNoSuchTable {
		return fault.Transient(err)
	}
	return err
}

func (r *run) openPlainly(ctx context.Context) error {
	s := r.snapshot
	release, err := r.holdWriters(ctx)
	if err != nil {
		return err
	}
	defer release()
	if err := r.connectViews(ctx); err != nil {
		return err
	}
	if err := s.startViews(ctx); err != nil {
		return err
	}
	if err := lockDefinitions(ctx, s.views, s.read()); err != nil {
		return err
	}
	if err := r.defineTables(ctx); err != nil {
		return err
	}
	s.end, err = r.server.markEnd(ctx)
	return err
}

// openNarrowly leaves only the start of the views in the window. Another connection holds the
// definitions still from before the catalog is read until the views hold them.
func (r *run) openNarrowly(ctx context.Context) error {
	s := r.snapshot
	if err := r.connectViews(ctx); err != nil {
		return err
	}
	guard, err := r.server.another(ctx)
	if err != nil {
		return err
	}
	defer guard.Quit()
	if err := guard.Exec(ctx, "START TRANSACTION READ ONLY"); err != nil {
		return err
	}
	if err := lockDefinitions(ctx, []*wire.Conn{guard}, s.read()); err != nil {
		return err
	}
	if err := r.defineTables(ctx); err != nil {
		return err
	}
	if err := r.passWindow(ctx); err != nil {
		return err
	}
	// A statement that waits for the guard makes the views wait, in a deadlock that the server cannot see.
	for _, view := range s.views {
		if err := view.Exec(ctx, "SET SESSION lock_wait_timeout = 1"); err != nil {
			return err
		}
	}
	return lockDefinitions(ctx, s.views, s.read())
}

func (r *run) passWindow(ctx context.Context) error {
	s := r.snapshot
	release, err := r.holdWriters(ctx)
	if err != nil {
		return err
	}
	defer release()
	if s.rowsFrom, err = r.visibleAhead(ctx); err != nil {
		return err
	}
	if err := s.startViews(ctx); err != nil {
		return err
	}
	s.end, err = r.server.markEnd(ctx)
	return err
}

// read returns the names of the tables that the views are for.
func (s *snapshot) read() []record.Name {
	var names []record.Name
	for _, t := range slices.AppendSeq(slices.Clone(s.tables), maps.Values(s.loads)) {
		names = append(names, t.name)
	}
	slices.SortFunc(names, compareNames)
	return slices.Compact(names)
}

// dependsOn reports whether a table is a parent or a child in the snapshot's family.
func (s *snapshot) dependsOn(name record.Name) bool {
	return s.family[name] != nil || s.edges[name] != nil
}

// planSnapshot looks again before it accepts a verdict, or leaves out a table that is half made. The catalog
// takes no lock, and may show a table that is being created, altered or dropped with no engine, column or key.
func (r *run) planSnapshot(ctx context.Context, from *cursor) (*snapshot, error) {
	const looks, pause = 4, 250 * time.Millisecond
	for look := 1; ; look++ {
		r.dropSnapshot()
		r.snapshot = &snapshot{from: from}
		if err := r.chooseTables(ctx); err != nil ||
			r.snapshot.verdict == nil && r.snapshot.halfMade == nil || look == looks {
			return r.snapshot, err
		}
		for _, name := range r.snapshot.halfMade { // this waits for the statement's lock, and the next look tells the rest
			_ = r.server.control.Exec(ctx, "SELECT 1 FROM "+qualified(name)+" LIMIT 0")
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

func (r *run) chooseTables(ctx context.Context) error {
	if err := r.server.rereadPrivileges(ctx); err != nil {
		return err
	}
	clear(r.newcomers.waiting)
	clear(r.newcomers.locked)
	found, err := r.server.survey(ctx, r.selection)
	if err != nil {
		return err
	}
	if err := r.announceFound(ctx, found); err != nil {
		return err
	}
	if err := r.checkCollations(found); err != nil {
		return err
	}
	s, present := r.snapshot, map[*table]bool{}
	for _, d := range found {
		t := r.tables[r.server.fold(d.name)]
		present[t] = true
		if !r.needsCopy(t) || isShadow(r.selection, d.name) || t != nil && t.origin.Gap != nil && r.defers(d.name) {
			continue
		}
		if d.noEngine || len(d.columns) == 0 {
			s.halfMade = append(s.halfMade, d.name)
		}
		if err := r.server.inspect(ctx, d); err != nil {
			return err
		}
		r.passOverLocked(d, t)
		r.passOverContended(d)
		switch {
		case d.flaw == "":
			if t == nil {
				t = &table{name: d.name, collations: r.collations.Of(d.name)}
				r.tables[r.server.fold(d.name)] = t
				present[t] = true
			}
			s.tables = append(s.tables, t)
			t.endScan()
			if r.isScanned(t, d) {
				s.scanned = append(s.scanned, t)
			}
			if len(d.keys) == 0 {
				s.keyless = append(s.keyless, t.name)
			}
		case t != nil && t.live:
			s.verdict = cannotFollow(t.name, "now "+d.flaw)
		case d.stops:
			s.verdict = fault.Errorf("table %s %s, and on_keyless is fail", d.name, d.flaw).
				Fix("%s", d.fix)
		case !d.noEngine:
			r.leaveOut(d)
		}
	}
	if err := r.lookAtPartitions(ctx, found); err != nil {
		return err
	}
	if err := r.findHidden(ctx, found); err != nil {
		return err
	}
	for _, t := range r.sortedTables() {
		if !t.live || present[t] || t.origin.Dropped && !r.needsCopy(t) {
			continue
		}
		// The catalog also lacks what may not be read.
		switch err := r.server.control.Exec(ctx, "SELECT 1 FROM "+qualified(t.name)+" LIMIT 0"); {
		case isDenied(err):
			s.verdict = cannotFollow(t.name, "may no longer be read")
		case err == nil || wire.Code(err) == codeNoSuchTable || wire.Code(err) == codeNoSuchDatabase:
			s.gone = append(s.gone, t)
			t.copy = &tableCopy{overlay: map[string]record.Row{}}
		default:
			return err
		}
	}
	return r.planFamily(ctx, found)
}

// needsCopy takes nil for a table that the flow has not met.
func (r *run) needsCopy(t *table) bool {
	if r.observing {
		return t != nil && t.stale != ""
	}
	return t == nil || !t.live || t.asked || t.stale != "" || t.origin.Gap != nil
}

const (
	lockTries = 8
	lockPause = 250 * time.Millisecond // The writers that a try has held up go on meanwhile.

	codeLockTimeout = 1205
)

// defineTables reads the catalog again, now that the tables are held still.
func (r *run) defineTables(ctx context.Context) error {
	found, err := r.server.survey(ctx, r.selection)
	if err != nil {
		return err
	}
	r.keepPassingOver(found)
	locked := r.snapshot.read()
	if err := r.planFamily(ctx, found); err != nil {
		return err
	}
	if !slices.Equal(locked, r.snapshot.read()) {
		return fault.Transient(errors.New("a foreign key was altered as a copy began"))
	}
	for _, t := range slices.Concat(r.snapshot.tables, r.snapshot.gone) {
		i, ok := slices.BinarySearchFunc(found, t.name, func(d *definition, name record.Name) int {
			return compareNames(d.name, name)
		})
		if gone := slices.Contains(r.snapshot.gone, t); ok == gone || ok && found[i].flaw != "" {
			return fault.Transient(fmt.Errorf("table %s was altered as its copy began", t.name))
		} else if gone {
			continue
		}
		d := found[i]
		for i := range d.columns {
			d.columns[i].Charset = r.charsets.named(d.charsets[d.columns[i].Name])
		}
		t.copy = &tableCopy{definition: d, overlay: map[string]record.Row{}}
		t.mapText = nil
		if !t.live {
			past := r.pastOf(t.name)
			d.leaveOut(func(column string) bool {
				return r.ignores(t.name, origin{Keys: d.keys, Lineage: past.Lineage}, column)
			})
			o := d.origin()
			o.Former = past.Former
			o.Lineage = past.Lineage
			o.Predecessor = r.predecessorAfter(past)
			if o.Predecessor != nil && r.tables[r.server.fold(o.Predecessor.Table)] != nil {
				o.Kept = r.tables[r.server.fold(o.Predecessor.Table)].origin.Kept
			}
			t.setOrigin(o)
		}
	}
	return nil
}

// meet is told of each transaction, by its GTID and its end, before it is applied.
func (s *snapshot) meet(id binlog.GTID, end binlog.Place) {
	s.sinceCatalog = s.sinceCatalog || s.from.precedes(id, end)
	s.inWindow = s.inWindow || s.rowsFrom.precedes(id, end)
}

// precedes reports whether a transaction may not have been visible at the cursor.
func (c *cursor) precedes(id binlog.GTID, end binlog.Place) bool {
	if c.dialect == binlog.MySQL && c.gtids != nil {
		return !c.gtids.Has(id)
	}
	return end.Compare(c.place) > 0
}

// overlay notes a change in the window. A row that the change lacks is empty.
func (s *snapshot) overlay(t *table, before, after record.Row) {
	if len(t.schema.Keys) == 0 {
		if (!s.held || !slices.Contains(s.keyless, t.name)) && !slices.Contains(s.written, t.name) {
			s.spoiled = true
			s.written = append(s.written, t.name)
		}
		return
	}
	const entryBytes = 96
	s.overlayBytes += entryBytes + len(before) + len(after)
	s.spoiled = s.spoiled || s.overlayBytes > maxOverlayBytes
	if s.spoiled {
		return
	}
	if len(before) > 0 {
		t.copy.overlay[string(t.appendCopyKey(nil, before))] = nil
	}
	if len(after) > 0 {
		t.copy.overlay[string(t.appendCopyKey(nil, after))] = bytes.Clone(after)
	}
}

func (r *run) retrySnapshot(ctx context.Context) error {
	r.contend(r.snapshot.written, 1)
	r.dropSnapshot()
	return r.askForSurvey(ctx)
}

func (r *run) dropSnapshot() {
	if r.snapshot == nil {
		return
	}
	closeViews(r.snapshot.views)
	for _, t := range slices.Concat(r.snapshot.tables, r.snapshot.gone) {
		t.copy = nil
	}
	r.snapshot = nil
}
