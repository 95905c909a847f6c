package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/record"
)

// A large table is copied in parts, as txlog.Copier describes. A part is a range of the places that rows have in the
// table's file. That needs no index, reads the disk in order, and puts no key into the stored cursor. A row stays in
// its place until it is updated, which the log shows, or until the table gets another file, which starts the copy over.

const (
	// pageSlots is above the number of rows that a page of any size can hold. Places are numbered through all pages.
	pageSlots = 2048

	firstPartSlots = 4 * pageSlots
)

var errAltered = fmt.Errorf("%w until the log has reached a change of the table's definition", txlog.ErrNotNow)

func (f *follower) newCopier() *txlog.Copier {
	return txlog.NewCopier(txlog.CopierConfig{
		Writer: f.out, Logger: f.Logger, Report: f.start.Progress, Rate: f.CopyRate, FirstSpan: firstPartSlots,
		Next: f.nextInParts,
	})
}

// chooseParts returns the tables of the snapshot that are to be copied in parts, with the size and the bounds of each copy.
// Those are the large ones, and those whose copies are to leave some rows alone.
func (f *follower) chooseParts(ctx context.Context) (map[*table]txlog.Parts, error) {
	chosen, sizes := map[*table]txlog.Parts{}, map[*table]int64{}
	for _, t := range f.sortedTables() {
		if f.current(t.name) == nil {
			continue
		}
		var err error
		if t.shape.Kept, err = f.keptThroughCopy(ctx, t); err != nil {
			return nil, err
		}
		if f.observer || !f.takesParts(t) || !t.hasKey() && !t.isMultiset() {
			continue
		}
		within, err := f.boundsToCopy(ctx, t)
		if err != nil {
			return nil, err
		}
		bytes, err := f.snapshot.sizeWithin(ctx, t, within)
		switch {
		case err != nil:
			return nil, fmt.Errorf("measuring %s: %w", t.name, err)
		case t.isMultiset():
			if txlog.IsLarge(bytes, f.CopyRate) {
				chosen[t] = txlog.Parts{Bytes: bytes}
			}
		case within == nil && t.shape.Kept == nil:
			sizes[t] = bytes
		default:
			chosen[t] = txlog.Parts{Bounds: within, Bytes: bytes}
		}
	}
	for t, bytes := range txlog.ChooseParts(sizes, f.CopyRate) {
		chosen[t] = txlog.Parts{Bytes: bytes}
	}
	return chosen, nil
}

// sizeWithin returns the bytes of some of a table's partitions, with their TOAST values.
func (s *snapshot) sizeWithin(ctx context.Context, t *table, within bounds) (bytes int64, err error) {
	var leaves []uint32
	for oid, l := range t.sighting.Leaves {
		if within.has(l.Bound) {
			leaves = append(leaves, oid)
		}
	}
	err = s.conns[0].QueryRow(ctx, `
		SELECT coalesce(sum(pg_relation_size(oid) + coalesce(pg_relation_size(nullif(reltoastrelid, 0)), 0)), 0)::int8
		FROM pg_class WHERE oid = ANY ($1::oid[])`, leaves).Scan(&bytes)
	return bytes, err
}

// hasKey reports whether the catalog has a table, with a key that its history goes by.
func (t *table) hasKey() bool {
	return t.sighting != nil && len(t.sighting.Keys) > 0 && !t.schema.WholeRows
}

// takesParts reports whether a table's readers do. An observer takes it that the flow's do.
func (f *follower) takesParts(t *table) bool {
	return f.observer || f.start.InParts != nil && f.start.InParts(t.name, t.copied)
}

// nextInParts returns the smallest table whose copy in parts is under way, or nil.
func (f *follower) nextInParts() txlog.PartTable {
	var next *partTable
	for _, t := range f.sortedTables() {
		candidate := &partTable{follower: f, table: t}
		if parts := candidate.Parts(); parts != nil && (next == nil || parts.Bytes < next.Parts().Bytes) {
			next = candidate
		}
	}
	if next == nil {
		return nil
	}
	return next
}

// partsAfter returns how far a table's copy has come, once it has some storage.
func (sh shape) partsAfter(now storage) *txlog.Parts {
	for oid, was := range sh.Leaves {
		if sh.Parts != nil && now.Leaves[oid].File != was.File {
			return &txlog.Parts{Bounds: sh.Parts.Bounds, GapFrom: sh.Parts.GapFrom, Bytes: sh.Parts.Bytes}
		}
	}
	return sh.Parts
}

// partTable implements txlog.PartTable.
type partTable struct {
	follower *follower
	table    *table
	conns    []*pgx.Conn // They belong to the reader while one runs.

	// stale says that the last reader found the catalog other than the last poll did.
	stale atomic.Bool
}

func (p *partTable) Schema() *record.Schema { return p.table.schema }

func (p *partTable) Parts() *txlog.Parts {
	if t := p.table; !t.unfit && !t.needsCopy() {
		return t.shape.Parts
	}
	return nil
}

// Take has nothing to look for: the log has every change of a row.
func (*partTable) Take(context.Context, []record.Row, bool) error { return nil }

func (p *partTable) Save(parts *txlog.Parts) *txlog.Parts {
	sh := p.table.shape
	sh.Parts = parts
	p.table.amend(sh)
	if parts == nil {
		p.table.releaseSnapshot()
	}
	return parts
}

// CheckVisible looks at the transactions that have changed the table since it was last called. For those before the
// first call, it takes all that were then writing to the table: a transaction keeps its locks until it is visible.
func (p *partTable) CheckVisible(ctx context.Context) error {
	f, t := p.follower, p.table
	if f.standby { // What it has replayed is visible.
		return nil
	}
	if !t.notesWriters {
		err := f.control.QueryRow(ctx, `
			WITH held AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
			SELECT coalesce(array_agg(transactionid::text::int8), '{}') FROM held
			WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND virtualtransaction IN (
				SELECT virtualtransaction FROM held WHERE mode = 'RowExclusiveLock' AND relation = ANY ($1::oid[]))`,
			slices.Collect(maps.Keys(t.shape.Leaves))).Scan(&t.writers)
		if err != nil {
			return err
		}
		t.notesWriters = true
	}
	var visible string
	if err := f.readClock(ctx, new(time.Time), &visible); err != nil {
		return err
	}
	t.writers = slices.DeleteFunc(t.writers, func(xid uint32) bool { return sees(visible, xid) })
	if len(t.writers) > 0 {
		return fmt.Errorf("%w for the transaction %d, which has written to the table, to end", txlog.ErrNotNow, t.writers[0])
	}
	return nil
}

// noteWriter tells a table that the transaction being read has changed it.
func (t *table) noteWriter(xid uint32) {
	if t.notesWriters && (len(t.writers) == 0 || t.writers[len(t.writers)-1] != xid) {
		t.writers = append(t.writers, xid)
	}
}

func (p *partTable) MarkLog(ctx context.Context) (time.Time, func() bool, error) {
	f := p.follower
	m, err := f.flushLog(ctx)
	f.stream.Load().remind() // The server's reply says how far it has read.
	return m.time, func() bool { return f.position() >= m.end }, err
}

func (p *partTable) Close() {
	p.disconnect()
	p.table.notesWriters = false
	p.table.writers = nil
}

func (p *partTable) disconnect() {
	for _, conn := range p.conns {
		disconnect(conn)
	}
	p.conns = nil
}

func (p *partTable) Reader(context.Context) (txlog.PartReader, error) {
	if p.stale.Swap(false) {
		p.follower.pollDue = true
		return nil, errAltered
	}
	if p.table.schema.WholeRows && p.table.held == nil {
		return nil, p.follower.copyAnew(p.table)
	}
	t := *p.table
	if !t.isSighted() || t.broken != nil || t.shape.Last < t.sighting.Last || !slices.Equal(t.shape.Columns, t.sighting.Columns) {
		return nil, errAltered
	}
	return func(ctx context.Context, request txlog.PartRequest) (txlog.Part, error) {
		part, err := p.read(ctx, &t, request)
		if err != nil {
			p.disconnect()
		}
		if code := sqlState(err); errors.Is(err, errAltered) || code == codeNoTable || code == codeNoPrivilege {
			p.stale.Store(true)
			return part, errAltered
		} else if code == codeLockNotAvailable {
			return part, fmt.Errorf("%w until another session has unlocked the table", txlog.ErrNotNow)
		}
		return part, err
	}, nil
}

// connect opens the connections. All but the first are optional.
func (p *partTable) connect(ctx context.Context) error {
	settings := copySettings(p.follower.lcMonetary) + "; SET lock_timeout = " + literal(tableLockTimeout)
	for len(p.conns) < p.follower.CopyConnections {
		conn, err := p.follower.connectAndRun(ctx, settings)
		if err != nil && len(p.conns) == 0 {
			return err
		}
		if conn == nil {
			break
		}
		p.conns = append(p.conns, conn)
	}
	return nil
}

// read divides a part among the connections. A cursor is the next place, and that at which the table ended at first.
func (p *partTable) read(ctx context.Context, t *table, request txlog.PartRequest) (part txlog.Part, err error) {
	if p.conns == nil {
		if err := p.connect(ctx); err != nil {
			return part, err
		}
	}
	var from, end int64
	if request.Cursor == "" {
		end, err = lastSlot(ctx, p.conns[0], t)
	} else {
		_, err = fmt.Sscanf(request.Cursor, "%d/%d", &from, &end)
	}
	if err != nil {
		return part, err
	}
	to := min(from+request.Span, end)
	share := max((to-from)/int64(len(p.conns))+1, pageSlots)

	var taken atomic.Int64
	readShares := func(ctx context.Context, conn *pgx.Conn, blocks chan<- []record.Row) error {
		reader := &rowReader{ctx: ctx, table: t, blocks: blocks}
		if first := from + (taken.Add(1)-1)*share; first < to {
			if err := readSlots(ctx, conn, reader, first, min(first+share, to)); err != nil {
				return err
			}
		}
		return reader.flush()
	}
	var bytes int64
	err = txlog.Gather(ctx, p.conns, readShares, func(rows []record.Row) error {
		part.Rows = append(part.Rows, rows...)
		for _, row := range rows {
			bytes += txlog.SizeInPart(row)
		}
		if bytes > request.MostBytes && request.Span > 1 {
			return txlog.ErrTooLarge
		}
		return nil
	})
	if to < end {
		part.Next = fmt.Sprintf("%d/%d", to, end)
		part.Fraction = float64(to) / float64(end)
	}
	return part, err
}

// lastSlot returns a place beyond all that a table's rows have now. A row that comes later is in the log.
func lastSlot(ctx context.Context, conn *pgx.Conn, t *table) (int64, error) {
	if err := lockAsSighted(ctx, conn, t); err != nil {
		return 0, err
	}
	size, err := sizeOf(ctx, conn, slices.Collect(maps.Keys(t.shape.Leaves)))
	if err == nil {
		_, err = conn.Exec(ctx, "COMMIT")
	}
	return size.pages * pageSlots, err
}

// readSlots reads the rows from one place up to another.
func readSlots(ctx context.Context, conn *pgx.Conn, reader *rowReader, from, to int64) error {
	t := reader.table
	places := fmt.Sprintf("ctid >= '(%d,%d)' AND ctid < '(%d,%d)'", from/pageSlots, from%pageSlots, to/pageSlots, to%pageSlots)
	statement := t.copyWhere(places + " AND " + t.boundsCondition(t.shape.Parts.Bounds))
	if t.held != nil {
		return readInSnapshot(ctx, conn, reader, statement)
	}
	if err := lockAsSighted(ctx, conn, t); err != nil {
		return err
	}
	if _, err := conn.PgConn().CopyTo(ctx, reader, statement); err != nil {
		return explainCopy(t, err)
	}
	_, err := conn.Exec(ctx, "COMMIT")
	return err
}

// lockAsSighted begins a transaction that holds a table still. It returns errAltered unless the table has the columns
// and the files that the last poll found.
func lockAsSighted(ctx context.Context, conn *pgx.Conn, t *table) error {
	var oids []string
	var files uint64
	for oid, l := range t.sighting.Leaves {
		oids = append(oids, fmt.Sprint(oid))
		files += uint64(l.File)
	}
	results, err := conn.PgConn().Exec(ctx, fmt.Sprintf(`
		BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; LOCK TABLE %s IN ACCESS SHARE MODE;
		SELECT %s AND (SELECT coalesce(sum(relfilenode::int8), 0) FROM pg_class WHERE oid = ANY ('{%s}'::oid[])) = %d`,
		quoteTable(t.name), t.asSightedCondition(), strings.Join(oids, ","), files)).ReadAll()
	if err == nil && string(results[2].Rows[0][0]) != "t" {
		return errAltered
	}
	return err
}

// asSightedCondition is true while a table's name means the table, and the columns, that the last poll found.
func (t *table) asSightedCondition() string {
	return fmt.Sprintf(`%s::regclass::oid = %d AND %d = (
		SELECT sum(xmin::text::int8) FROM pg_attribute WHERE attrelid = %[2]d AND attnum > 0 AND NOT attisdropped)`,
		literal(quoteTable(t.name)), t.sighting.OID, t.sighting.Altered)
}
