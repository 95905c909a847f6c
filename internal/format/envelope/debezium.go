package envelope

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/record"
)

// These are the names of headers.
const (
	// NewKeyHeader is on the delete, and OldKeyHeader on the create, into which an update of a key is split.
	NewKeyHeader = "__debezium.newkey"
	OldKeyHeader = "__debezium.oldkey"

	// BroadcastHeader is on a truncate that Varve has sent to every partition of its topic.
	BroadcastHeader = "__varve.broadcast"
)

func (d *Decoder) parseDebezium(value document) (err error) {
	top := value.fields
	e := event{row: format.Lookup(top, "after"), shape: value.shape.field([]byte("after"), 1), table: d.options.Table}
	before := format.Lookup(top, "before")
	op := text(top, "op")
	switch op {
	case "c", "r":
		e.op = record.Insert
	case "u":
		e.op = record.Update
		e.old = before
	case "d":
		e.op = record.Delete
		e.row = before
	case "t":
		e.op = record.Truncate
	case "m": // of pg_logical_emit_message
		return nil
	default:
		return notDebezium(top, op)
	}
	if !isObject(e.row) && e.op != record.Truncate && (e.op != record.Delete || !e.row.IsNull()) {
		return format.Problem("use a connector for a relational database; MongoDB's documents are not supported",
			"the event's row is not an object")
	}

	source := d.inner[:0]
	if raw := format.Lookup(top, "source"); !raw.IsNull() {
		if source, err = format.Object(source, raw.Raw); err != nil {
			return err
		}
	}
	d.inner = source
	if table := text(source, "table"); table != "" {
		d.nameTable(&e, table, source)
	}
	snapshot := text(source, "snapshot")
	e.snapshot = op == "r" || op == "c" && snapshot != "" && snapshot != "false"
	if e.time, err = debeziumTime(top, source); err != nil {
		return err
	}
	if e.snapshot {
		// Some connectors date a snapshot in the server's local time. No row was read after its message was made.
		made, _ := stampOf(top, "ts_ms", 1000)
		if made != 0 && e.time > made+snapshotLead {
			e.time = made
		}
	}
	d.readPosition(&e, top, source)
	d.events = append(d.events, e)
	return nil
}

// nameTable gives an event its table, and the database that the table's name leaves open.
func (d *Decoder) nameTable(e *event, table string, source []format.Field) {
	e.table.Table = table
	if d.options.NamespaceFrom == nil {
		database := cmp.Or(text(source, "db"), text(source, "keyspace"))
		e.table.Namespace = cmp.Or(text(source, "schema"), database, e.table.Namespace)
		e.database = format.Database{Server: text(source, "name"), Name: database}
		return
	}
	var parts []string
	for _, field := range d.options.NamespaceFrom {
		if part := text(source, field); part != "" {
			parts = append(parts, part)
		}
	}
	e.table.Namespace = cmp.Or(strings.Join(parts, "_"), e.table.Namespace)
}

// readPosition gives an event its place in the log, where the connector writes one that is known.
func (d *Decoder) readPosition(e *event, top, source []format.Field) {
	images := func() *link {
		return &link{
			before: maphash.Bytes(d.seed, format.Lookup(top, "before").Raw),
			after:  maphash.Bytes(d.seed, format.Lookup(top, "after").Raw),
		}
	}
	e.wal = walPosition(source)
	if e.wal == nil {
		e.wal = scnPosition(source)
		if e.wal != nil && !e.snapshot {
			e.wal.link = images()
			e.wal.link.partial = true
			e.wal.link.redo = maphash.String(d.seed, text(source, "rs_id")+" "+text(source, "ssn"))
		}
	}
	if e.wal != nil {
		e.wal.incremental = text(source, "snapshot") == "incremental"
		return
	}
	e.binlog = binlogPosition(source)
	if e.binlog == nil {
		e.capture = capturePosition(source)
	} else if !e.snapshot {
		e.binlog.link = images()
	}
}

// keyChangeOf marks the events of PostgreSQL that may be halves of an update of a key. Both halves have
// that update's LSN. Their headers hold the other key, in a form that depends on the converter, and are not read.
func keyChangeOf(e *event, headers []Header) record.KeyChange {
	isPostgres := e.wal != nil && e.wal.link == nil
	if !isPostgres || e.snapshot || e.op != record.Delete && e.op != record.Insert {
		return record.KeyChange{}
	}
	announces := func(h Header) bool { return h.Name == NewKeyHeader || h.Name == OldKeyHeader }
	position := e.wal.lsn
	if e.wal.counts { // Each transaction counts from one.
		position = xxh3.HashSeed(binary.BigEndian.AppendUint64(nil, e.wal.lsn), e.wal.lastCommit) | 1
	}
	return record.KeyChange{Position: position, Announced: slices.ContainsFunc(headers, announces)}
}

// notDebezium lets pass what a connector writes beside its changes: heartbeats, changes
// of schema, and the bounds of transactions.
func notDebezium(top []format.Field, op string) error {
	switch status := text(top, "status"); {
	case op != "":
		return format.Problem("correct the message", "the operation %s is none of Debezium's", format.Quote([]byte(op)))
	case len(top) == 1 && has(top, "ts_ms"), has(top, "ddl") && has(top, "source"), has(top, "id") &&
		has(top, "event_count") && (status == "BEGIN" || status == "END"):
		return nil
	default:
		return format.Problem("set the source's format to the one that it has; "+
			"rows that the connector has unwrapped are plain json or avro",
			"the message has no op, so it is not an event of Debezium")
	}
}

// debeziumTime prefers the database's time to the connector's. Old snapshots have none.
func debeziumTime(top, source []format.Field) (at record.Stamp, err error) {
	at, err = stampOf(source, "ts_us", 1)
	if at == 0 && err == nil {
		at, err = stampOf(source, "ts_ms", 1000)
	}
	if at == 0 && err == nil {
		at, err = stampOf(top, "ts_ms", 1000)
	}
	return at, err
}

// walPosition reads lsn, and sequence: ["the last commit", "lsn"] in a string. An
// incremental snapshot has only the second.
func walPosition(source []format.Field) *walStep {
	lsn, ok := unsigned(format.Lookup(source, "lsn"))
	w := walStep{lsn: lsn, counts: string(format.Lookup(source, "connector").Text()) == "varve"}
	if commit, own, paired := bytes.Cut(format.Lookup(source, "sequence").Text(), []byte(",")); paired {
		const around = `[]" `
		commit = bytes.Trim(commit, around)
		w.first = string(commit) == "null"
		w.lastCommit, _ = strconv.ParseUint(string(commit), 10, 64)
		if !ok {
			w.lsn, _ = strconv.ParseUint(string(bytes.Trim(own, around)), 10, 64)
			ok = w.lsn != 0
		}
	}
	if !ok {
		return nil
	}
	return &w
}

// scnPosition reads Oracle's change numbers. Like a WAL's positions, they can lie before a snapshot that missed them.
func scnPosition(source []format.Field) *walStep {
	scn, ok := unsigned(format.Lookup(source, "scn"))
	if !ok {
		return nil
	}
	commit, _ := unsigned(format.Lookup(source, "commit_scn"))
	return &walStep{lsn: scn, lastCommit: commit}
}

// capturePosition reads the LSNs of SQL Server, Db2 and Informix. A snapshot has only that of a commit.
func capturePosition(source []format.Field) *captureStep {
	commit, ok := parseLSN(text(source, "commit_lsn"))
	if !ok {
		return nil
	}
	c := captureStep{commit: commit}
	c.change, ok = parseLSN(text(source, "change_lsn"))
	if snapshot := text(source, "snapshot"); !ok && (snapshot == "" || snapshot == "false") {
		return nil // The commit alone would make one change of all that a transaction did to a row.
	}
	c.serial, _ = unsigned(format.Lookup(source, "event_serial_no"))
	return &c
}

// parseLSN reads up to 128 bits in groups of hexadecimal digits, as in 00000027:00000758:0005, or a decimal number.
func parseLSN(lsn string) (number [2]uint64, ok bool) {
	if !strings.Contains(lsn, ":") {
		low, err := strconv.ParseUint(lsn, 10, 64)
		return [2]uint64{0, low}, err == nil
	}
	const half = 16
	digits := strings.ReplaceAll(lsn, ":", "")
	if len(digits) > 2*half {
		return number, false
	}
	digits = strings.Repeat("0", 2*half-len(digits)) + digits
	high, highErr := strconv.ParseUint(digits[:half], 16, 64)
	low, lowErr := strconv.ParseUint(digits[half:], 16, 64)
	return [2]uint64{high, low}, highErr == nil && lowErr == nil
}

func binlogPosition(source []format.Field) *binlogStep {
	file, named := binlogNumber(strings.TrimSpace(text(source, "file")))
	offset, placed := unsigned(format.Lookup(source, "pos"))
	if !named || !placed {
		return nil
	}
	b := binlogStep{file: file, offset: offset}
	b.row, _ = unsigned(format.Lookup(source, "row"))
	b.server, _ = unsigned(format.Lookup(source, "server_id"))
	return &b
}
