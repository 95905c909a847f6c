package record

import "time"

// Stamp is the instant given to a source transaction, in microseconds since
// 1970-01-01 UTC. Stamps rise strictly in commit order. Zero is no stamp.
type Stamp int64

// StampOf returns the stamp of an instant.
func StampOf(t time.Time) Stamp { return Stamp(t.UnixMicro()) }

// Time returns the stamp's instant, in UTC.
func (s Stamp) Time() time.Time { return time.UnixMicro(int64(s)).UTC() }

// String returns the stamp in RFC 3339.
func (s Stamp) String() string { return s.Time().Format(time.RFC3339Nano) }

// Position orders the transactions of one source. A replay gives each
// transaction the position that it had the first time.
type Position uint64

// Op says what a change does.
type Op uint8

// Operations read from a source's log.
const (
	// Insert adds Row.
	Insert Op = iota + 1
	// Update makes Row the row's new value.
	Update
	// Delete removes the row whose key columns Row holds.
	Delete
	// Truncate removes every row of the table.
	Truncate
	// Tombstone is a feed's mark that the key in Row is gone. Where the key's last
	// message was its Delete, it says nothing new.
	Tombstone
	// Reject stands for a record of a feed that cannot be read. It has a Message
	// with a Problem, and neither Row nor Schema.
	Reject
)

// Operations that a source makes itself. A replay does not repeat them.
const (
	// Describe announces a new Schema. Its Row, unless nil, has the value that every row of the table got
	// in each column that is new with that schema, and NULL in the others.
	Describe Op = iota + 16
	// BeginCopy says that the Copy changes which follow, in the same
	// transaction, are all the rows that the table now has. For a full export,
	// Row holds one value: the export's sequence. For a database that is only observed, it may be a Scope.
	BeginCopy
	// Copy is one row of a copy. No key comes twice.
	Copy
	// BeginResync follows a barrier, where the log has reached a snapshot of the table.
	// The source has the snapshot compared with the target while the log goes on.
	BeginResync
	// EndResync stores the differences, and otherwise counts as a copy. The resyncs
	// that began together end in one transaction, and in the schemas that they had.
	EndResync
	// BeginParts starts a copy that spans many transactions, between barriers. The table's changes follow from
	// here on. It ends the table's gap as a copy does, and is followed by one of its own if the table is not right.
	// Its Row, unless nil, is the copy's Scope.
	BeginParts
	// Part is one row of that copy, as it is at that point of the log. The table may have its key already.
	// Where the schema has WholeRows, it is a row that the table had at BeginParts.
	Part
	// EndParts deletes the rows in the scope that have had neither a Part nor a change since BeginParts.
	// Another copy may begin instead. Where the schema has WholeRows, it is alone between barriers.
	EndParts
)

// BeginsCopy reports whether the operation is BeginCopy or BeginParts.
func (op Op) BeginsCopy() bool { return op == BeginCopy || op == BeginParts }

// Change is one event in one table.
type Change struct {
	Schema *Schema
	Op     Op
	Row    Row

	// Old is the row before an Update, or at least its key columns in their
	// places. It may be nil where the key did not change.
	Old Row

	// Unchanged lists, in rising order, the columns of an Update that the source
	// left out because they kept their values. They are NULL in Row.
	Unchanged []int

	// Position and Stamp are those of the change's transaction. A feed numbers its
	// changes, from 1 and without a repeat, and gives them no stamp.
	Position Position
	Stamp    Stamp

	// Transaction is set by a database that was asked for it, on the changes from its log.
	Transaction *Transaction

	// Message is set by a feed, and by no database.
	Message *Message
}

// Transaction is what a database calls one of its transactions.
type Transaction struct {
	ID       string // empty where it has none
	Position string // in the log
}

// Size estimates the bytes of memory that the change holds.
func (c *Change) Size() int {
	const fields, message = 120, 128
	size := fields + len(c.Row) + len(c.Old)
	if c.Message != nil {
		size += message + len(c.Message.Bytes)
	}
	return size
}

// Checkpoint is a point between two source transactions, from which a flow can go on.
type Checkpoint struct {
	Position Position // every transaction at or below it is included
	Stamp    Stamp    // no later transaction has a stamp at or below it
	Resume   string   // whatever else the source needs to go on; never a secret
}

// Gap is a span in which a table's history may be incomplete. A gap is
// identified by its table and From, so sending it again moves its end.
type Gap struct {
	Table  Name
	From   Stamp // zero for the time before the table's history begins
	To     Stamp // the first instant that is right again; zero while the gap lasts
	Reason string
}

// PartsReason is that of the gap which a table has while it is being copied in parts.
const PartsReason = "the table was being copied"

// Chunk is the unit that a source hands on: changes in commit order. The
// receiver owns it and its rows.
type Chunk struct {
	Changes []Change
	Gaps    []Gap

	// End is set where the chunk stops at the end of a transaction. Otherwise
	// its last transaction goes on in the next chunk.
	End *Checkpoint

	// Barrier asks that End be committed now, before anything that follows it.
	Barrier bool

	// Partitions are all those of a feed that has some, as they are after the changes.
	Partitions []Partition
}

// Partition is a part of a feed that keeps its own order.
type Partition struct {
	Name   string // as in Place.Within
	Behind bool   // it has messages that have not been read

	// CaughtUp, unless zero, is an instant by this machine's clock. All that the partition held then has been read.
	CaughtUp Stamp
}

// Size estimates the bytes of memory that the chunk's changes hold.
func (c *Chunk) Size() int {
	size := 0
	for i := range c.Changes {
		size += c.Changes[i].Size()
	}
	return size
}
