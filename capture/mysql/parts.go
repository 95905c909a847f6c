package mysql

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/column"
	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// A large table is copied in parts, as txlog.Copier describes. A part is the next rows in the order of a unique index.
// That is the primary key where there is one, since InnoDB stores the rows in its order. Only the server compares keys.

const firstPartRows = 256

// These are what a query may get after its table was altered.
const (
	codeNoSuchColumn = 1054
	codeRedefined    = 1412
)

var errAltered = fmt.Errorf("%w until the log has reached a change of the table's definition", txlog.ErrNotNow)

// partCursor is the last key that has been read. Its JSON is a txlog.Parts.Cursor.
type partCursor struct {
	Columns  []record.Field `json:"columns"`
	Literals []string       `json:"literals"`
}

func (r *run) newCopier() *txlog.Copier {
	return txlog.NewCopier(txlog.CopierConfig{
		Writer: r.writer, Logger: r.log, Report: r.start.Progress, Rate: r.source.CopyRate, FirstSpan: firstPartRows,
		Next: r.nextInParts,
	})
}

// chooseParts returns the tables of the snapshot that are to be copied in parts, with the size and the bounds of each copy.
// Those are the large ones, and those whose copies are to leave some rows alone.
func (r *run) chooseParts(ctx context.Context) (map[*table]txlog.Parts, error) {
	chosen, sizes := map[*table]txlog.Parts{}, map[*table]int64{}
	for _, t := range r.snapshot.tables {
		bytes := int64(t.copy.definition.bytes)
		if t.scan != nil {
			chosen[t] = txlog.Parts{Bytes: bytes}
		}
		if !r.canPage(t) {
			continue
		}
		bounds, err := r.boundsToCopy(ctx, t)
		switch {
		case err != nil:
			return nil, err
		case bounds != nil:
			chosen[t] = txlog.Parts{Bounds: bounds, Bytes: bytes / int64(len(t.origin.Partitioning.Partitions)+1)}
		case t.origin.Kept != nil:
			chosen[t] = txlog.Parts{Bytes: bytes}
		case !t.outrunsParts:
			sizes[t] = bytes
		}
	}
	for t, bytes := range txlog.ChooseParts(sizes, r.source.CopyRate) {
		chosen[t] = txlog.Parts{Bytes: bytes}
	}
	return chosen, nil
}

// takesParts reports whether a table's readers do.
func (r *run) takesParts(t *table) bool {
	return !r.observing && r.start.InParts != nil && r.start.InParts(t.name, t.live)
}

// canPage reports whether a table of the snapshot can be copied in parts, in the order of an index.
func (r *run) canPage(t *table) bool {
	return r.takesParts(t) && len(t.origin.Keys) > 0 && t.copy.definition.pagingKey() != nil
}

// pagingKey returns the columns of the first unique index that the flow reads whole, or nil.
func (d *definition) pagingKey() []string {
	for _, index := range d.unique {
		if !slices.ContainsFunc(index, func(name string) bool { return d.columnIndex(name) < 0 }) {
			return index
		}
	}
	return nil
}

// nextInParts returns the smallest table whose copy in parts is under way, or nil.
func (r *run) nextInParts() txlog.PartTable {
	var next *partTable
	for _, t := range r.sortedTables() {
		candidate := &partTable{run: r, table: t}
		if parts := candidate.Parts(); parts != nil && (next == nil || parts.Bytes < next.Parts().Bytes) {
			next = candidate
		}
	}
	if next == nil {
		return nil
	}
	return next
}

// partTable implements txlog.PartTable.
type partTable struct {
	run   *run
	table *table
	conn  *wire.Conn // It belongs to the reader while one runs.

	// definition has the columns of the table's schema, for as long as that is describes.
	definition *definition
	describes  *record.Schema
}

func (p *partTable) Schema() *record.Schema { return p.table.schema }

func (p *partTable) Parts() *txlog.Parts {
	if p.run.observing || p.run.needsCopy(p.table) {
		return nil
	}
	return p.table.origin.Parts
}

// Take gives the rows their links, if the table's are loaded with its parts.
func (p *partTable) Take(ctx context.Context, rows []record.Row, isLast bool) error {
	return p.run.linkPart(ctx, p.table, rows, isLast)
}

// Save leaves out a cursor that would show a masked key. Such a copy starts over with the next run.
func (p *partTable) Save(parts *txlog.Parts) *txlog.Parts {
	t := p.table
	isMasked := func(key string) bool {
		return p.run.selection.Masked(key) || p.run.selection.Masked(t.origin.Lineage.Field(key).Name)
	}
	if parts != nil && t.scan == nil && slices.ContainsFunc(p.definition.pagingKey(), isMasked) {
		parts = new(*parts)
		parts.Cursor = ""
	}
	isCurrent := p.describes == t.schema
	o := t.origin
	o.Parts = parts
	t.setOrigin(o)
	if isCurrent {
		p.describes = t.schema
	}
	return parts
}

// CheckVisible goes by GTIDs. Without those it waits for the table's writers, as a snapshot does.
func (p *partTable) CheckVisible(ctx context.Context) error {
	if err := p.checkVisible(ctx); err != nil {
		return err
	}
	p.run.cascades.watch = &cascadeWatch{table: p.run.server.fold(p.table.name), references: map[string]bool{}}
	return nil
}

func (p *partTable) checkVisible(ctx context.Context) error {
	r := p.run
	if r.position < p.table.committed.Position {
		return fmt.Errorf("%w until the log has been read as far as before", txlog.ErrNotNow)
	}
	visible, err := r.server.visibleNow(ctx)
	if err != nil {
		return err
	}
	if r.cursor.gtids != nil && visible.gtids != nil {
		if !visible.gtids.Contains(r.cursor.gtids) {
			return fmt.Errorf("%w for transactions that the server has logged to become visible", txlog.ErrNotNow)
		}
		return nil
	}
	if err := p.connect(ctx); err != nil {
		return err
	}
	return explainPart(lockForAMoment(ctx, p.conn, p.table.name))
}

func (p *partTable) MarkLog(ctx context.Context) (time.Time, func() bool, error) {
	end, err := p.run.server.markEnd(ctx)
	if err != nil {
		return time.Time{}, nil, err
	}
	return end.time, func() bool { return p.run.reached(end) }, nil
}

func (p *partTable) connect(ctx context.Context) (err error) {
	if p.conn != nil {
		return nil
	}
	if p.conn, err = p.run.server.another(ctx); err != nil {
		return err
	}
	return p.conn.Exec(ctx, p.run.server.unhurried(), "SET SESSION lock_wait_timeout = 1, autocommit = 1",
		"SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
}

func (p *partTable) Close() {
	p.disconnect()
	p.run.cascades.watch = nil
	if p.table.scan != nil && p.table.scan.stop != nil {
		p.table.endScan()
	}
}

func (p *partTable) disconnect() {
	if p.conn != nil {
		p.conn.Close()
		p.conn = nil
	}
}

// explainPart makes txlog.ErrNotNow of an error that passes.
func explainPart(err error) error {
	switch wire.Code(err) {
	case codeLockTimeout:
		return fmt.Errorf("%w until other sessions have unlocked the table", txlog.ErrNotNow)
	case codeNoSuchTable, codeNoSuchDatabase, codeRedefined, codeNoSuchColumn:
		return errAltered
	default:
		return err
	}
}

func (p *partTable) Reader(ctx context.Context) (txlog.PartReader, error) {
	r, t := p.run, p.table
	if t.origin.Dropped { // The copy that follows finds it gone, or made again.
		if err := r.openGap(t, r.writer.Checkpoint().Stamp, "the table was dropped during its copy"); err != nil {
			return nil, err
		}
		return nil, cmp.Or(r.askForSurvey(ctx), errAltered)
	}
	if t.schema.WholeRows {
		return r.scanReader(ctx, t)
	}
	if p.describes != t.schema {
		if err := p.define(ctx); err != nil {
			return nil, err
		}
	}
	if err := p.connect(ctx); err != nil {
		return nil, err
	}
	frozen := *t
	frozen.copy = &tableCopy{definition: p.definition}
	return func(ctx context.Context, request txlog.PartRequest) (txlog.Part, error) {
		part, err := readPart(ctx, p.conn, &frozen, request)
		if err != nil {
			p.disconnect()
		}
		return part, explainPart(err)
	}, nil
}

// define reads the catalog for the columns that the table has at the stream's place. A column that only the catalog has
// is NULL in every row that has not changed, or else its statement is yet to come in the log.
func (p *partTable) define(ctx context.Context) error {
	r, t := p.run, p.table
	one := r.selection
	one.Match = func(name record.Name) bool { return r.server.fold(name) == r.server.fold(t.name) }
	found, err := r.server.survey(ctx, one)
	if err != nil {
		return err
	}
	if len(found) == 0 {
		return errAltered
	}
	d := found[0]
	var columns []column.Column
	for _, noted := range t.origin.Columns {
		c := d.column(noted.Name)
		if c == nil || !c.Type().SharesColumn(parseType(noted.Type)) {
			return errAltered
		}
		c.Charset = r.charsets.named(d.charsets[c.Name])
		columns = append(columns, *c)
	}
	d.columns = columns
	d.keys = t.origin.Keys
	if d.pagingKey() == nil {
		return errAltered
	}
	p.definition = d
	p.describes = t.schema
	return nil
}

// readPart reads the rows after a cursor. It ends the part early where they are larger than expected.
func readPart(ctx context.Context, conn *wire.Conn, t *table, request txlog.PartRequest) (part txlog.Part, _ error) {
	d := t.copy.definition
	var next partCursor
	var selected, keys, ranks []string
	for i := range d.columns {
		selected = append(selected, d.columns[i].Select())
	}
	for _, key := range d.pagingKey() {
		keys = append(keys, wire.Identifier(key))
		ranks = append(ranks, selectRank(d.column(key)))
		next.Columns = append(next.Columns, t.origin.Lineage.Field(key))
	}
	condition := "TRUE"
	var last partCursor
	if json.Unmarshal([]byte(request.Cursor), &last) == nil && slices.Equal(last.Columns, next.Columns) {
		condition = "(" + afterKey(keys, last.Literals) + ")"
	}
	if scope := t.scopeOf(t.origin.Parts.Bounds); scope != nil {
		condition += " AND " + spansCondition(t.schema.Columns[scope.Column], scope.Spans)
	}

	lastKey := make([][]byte, len(keys))
	var arena record.Row
	var count, bytes int64
	query := fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY %s LIMIT %d",
		strings.Join(slices.Concat(selected, ranks), ", "), qualified(t.name), condition, strings.Join(keys, ", "), request.Span)
	err := conn.Scan(ctx, query, func(fields [][]byte) (err error) {
		if count++; bytes > request.MostBytes {
			return nil
		}
		if len(arena) >= batchBytes {
			arena = make(record.Row, 0, batchBytes*9/8)
		}
		start := len(arena)
		if arena, err = t.appendQueried(arena, fields[:len(selected)]); err != nil {
			return err
		}
		row := arena[start:len(arena):len(arena)]
		part.Rows = append(part.Rows, row)
		bytes += txlog.SizeInPart(row)
		for i, text := range fields[len(selected):] {
			lastKey[i] = append(lastKey[i][:0], text...)
		}
		return nil
	})
	if err != nil || count < request.Span && count == int64(len(part.Rows)) {
		return part, err
	}
	for i, key := range d.pagingKey() {
		next.Literals = append(next.Literals, keyLiteral(d.column(key), lastKey[i]))
	}
	encoded, _ := json.Marshal(next) // Strings and numbers cannot fail.
	part.Next = string(encoded)
	part.Fraction = min(float64(t.origin.Parts.Rows+count)/float64(d.rows+1), 1)
	return part, nil
}

// afterKey returns the condition for the rows that follow a key. It is spelled out, since the server serves no comparison
// of rows from an index.
func afterKey(columns, literals []string) string {
	var alternatives, equal []string
	for i, name := range columns {
		alternatives = append(alternatives, strings.Join(append(slices.Clip(equal), name+" > "+literals[i]), " AND "))
		equal = append(equal, name+" = "+literals[i])
	}
	return strings.Join(alternatives, " OR ")
}

// appendQueried appends the row that some fields of a query's result make.
func (t *table) appendQueried(row record.Row, fields [][]byte) (_ record.Row, err error) {
	columns := t.copy.definition.columns
	for i, field := range fields {
		row, err = columns[i].AppendQueried(row, field)
		if fault.IsTransient(err) {
			return nil, err
		} else if err != nil {
			return nil, t.explainQueried(fields, i, err)
		}
	}
	return row, nil
}
