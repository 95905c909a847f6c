// Package config reads and validates the pipeline file.
package config

import (
	"cmp"
	"slices"
	"time"

	"github.com/varve-cdc/varve/record"
)

// Pipeline is a validated pipeline file, with its defaults filled in, its
// variables expanded and its paths made absolute.
type Pipeline struct {
	Name    string
	State   string // the state folder
	Listen  string // host:port
	HTTP    HTTP
	Memory  int64 // the memory budget, in bytes
	Sources map[string]Source
	Targets map[string]Target

	// Flows keep the tables of a source, as they are, with Auto CDC. They are in the
	// file's order, with one for each destination.
	Flows []Flow

	// Streams are the other entries under flows, each after those that it reads.
	Streams []Stream

	Checkpoints *Checkpoints // nil where state is not copied
	MaskKey     MaskKey
}

// Source is one entry under sources. Exactly one field is set.
type Source struct {
	Postgres *PostgresSource
	MySQL    *MySQLSource
	File     *FileSource
	Kafka    *KafkaSource
}

// Feed returns how a file or Kafka source reads its records, and nil for a database.
func (s Source) Feed() *Feed {
	switch {
	case s.File != nil:
		return &s.File.Feed
	case s.Kafka != nil:
		return &s.Kafka.Feed
	default:
		return nil
	}
}

// PostgresSource is a source of type postgres.
type PostgresSource struct {
	URL               string // may hold a password
	Slot              string // default varve_<name>
	Publication       string // default varve_<name>
	ManagePublication bool   // default true
	CopyConnections   int    // default 4
	ArraysAsLists     bool   // arrays: list; the default is text
	NaNAsNull         bool   // decimal_nan: null; the default is fail
	WarnRetained      int64  // bytes of log in the slot; zero is the default
	ResyncWhenLost    bool   // on_lost_position: resync; the default is fail
}

// Target is one entry under targets. Exactly one field is set.
type Target struct {
	Iceberg *IcebergTarget
	SQL     *SQLTarget
	Kafka   *KafkaTarget
	Console bool
	Memory  bool // a Go program supplies it
}

// Flow is Auto CDC from one source into one target.
type Flow struct {
	Name    string
	Source  string    // a key of Pipeline.Sources
	From    []Pattern // without the source's name
	Exclude []Pattern
	Target  string        // a key of Pipeline.Targets
	Into    record.Name   // a part that is empty is taken from the source table
	Trigger time.Duration // zero for real-time
	AutoCDC AutoCDC

	// Quarantine is on_bad_record: quarantine. Only a feed has bad records.
	Quarantine bool

	// Suspend is on_table_error: suspend.
	Suspend bool
	without []record.Name

	// OnNewTable is ignore or fail, or else empty.
	OnNewTable string
	admits     func(record.Name) bool

	// Tables holds the overrides as they were written. TableOptions applies them.
	Tables map[record.Name]AutoCDC
}

// AutoCDC holds the options of Auto CDC. A nil list or a zero was not given.
type AutoCDC struct {
	Keys        []string
	ColumnNames [2]string // for __START_AT and __END_AT; empty keeps one

	StoredAsSCDType              int // 1 or 2; a flow's default is 2
	ColumnList                   []string
	ExceptColumnList             []string
	TrackHistoryColumnList       []string
	TrackHistoryExceptColumnList []string

	// Mask gives columns hmac, null or a SQL expression.
	Mask map[string]string

	MetadataColumns []string
	UntrackedValues string // last or first
	OnNewColumn     string // include, ignore or fail
	OnKeyless       string // skip, fail or append
	Retain          time.Duration

	// The rest are for feeds. The first three are SQL expressions.
	SequenceBy        []string
	ApplyAsDeletes    string
	ApplyAsTruncates  string
	IgnoreNullUpdates *bool
	LateEvents        *Lateness // nil is for ever

	lateForever bool // a table's override says forever, which a nil LateEvents cannot
}

// Lateness is how far behind the highest sequence so far an event may be. Where the
// sequence is a date or a time it is a duration, and otherwise a distance.
type Lateness struct {
	Amount     int64 // nanoseconds, or units of the sequence
	IsDuration bool
}

// Selects reports whether the flow follows a table of its source.
func (f Flow) Selects(name record.Name) bool {
	matches := func(p Pattern) bool { return p.matches(name) }
	return slices.ContainsFunc(f.From, matches) && !slices.ContainsFunc(f.Exclude, matches) && !f.isWithout(name) &&
		(f.admits == nil || f.admits(name))
}

// Named returns the tables that the flow selects without a wildcard.
func (f Flow) Named() []record.Name {
	var names []record.Name
	for _, p := range f.From {
		if name, ok := p.named(); ok && f.Selects(name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// Destination returns the name that a source table has in the target.
func (f Flow) Destination(name record.Name) record.Name {
	return record.Name{Namespace: cmp.Or(f.Into.Namespace, name.Namespace), Table: cmp.Or(f.Into.Table, name.Table)}
}

// TableOptions returns the flow's options with a source table's overrides
// applied. Overriding a list or its except list replaces both. A Type 1 table
// has no history to track, and so gets neither tracking list.
func (f Flow) TableOptions(name record.Name) AutoCDC {
	options, own := f.AutoCDC, f.Tables[name]
	options.StoredAsSCDType = cmp.Or(own.StoredAsSCDType, options.StoredAsSCDType)
	options.overridePolicies(own)
	if own.Keys != nil {
		options.Keys = own.Keys
	}
	options.ColumnNames = cmp.Or(own.ColumnNames, options.ColumnNames)
	if own.SequenceBy != nil {
		options.SequenceBy = own.SequenceBy
	}
	options.ApplyAsDeletes = cmp.Or(own.ApplyAsDeletes, options.ApplyAsDeletes)
	options.ApplyAsTruncates = cmp.Or(own.ApplyAsTruncates, options.ApplyAsTruncates)
	options.IgnoreNullUpdates = cmp.Or(own.IgnoreNullUpdates, options.IgnoreNullUpdates)
	if own.LateEvents != nil || own.lateForever {
		options.LateEvents = own.LateEvents
	}
	if own.ColumnList != nil || own.ExceptColumnList != nil {
		options.ColumnList, options.ExceptColumnList = own.ColumnList, own.ExceptColumnList
	}
	if own.choosesTracking() {
		options.TrackHistoryColumnList, options.TrackHistoryExceptColumnList = own.TrackHistoryColumnList, own.TrackHistoryExceptColumnList
	}
	if options.StoredAsSCDType == 1 {
		options.TrackHistoryColumnList, options.TrackHistoryExceptColumnList = nil, nil
	}
	return options
}

func (a AutoCDC) choosesTracking() bool {
	return a.TrackHistoryColumnList != nil || a.TrackHistoryExceptColumnList != nil
}
