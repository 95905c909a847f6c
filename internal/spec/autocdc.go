package spec

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/varve-cdc/varve/record"
)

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
	OnKeyless       string // follow, skip, fail or append
	Retain          time.Duration

	// The rest are for feeds. The first three are SQL expressions.
	SequenceBy        []string
	ApplyAsDeletes    string
	ApplyAsTruncates  string
	IgnoreNullUpdates *bool
	LateEvents        *Lateness // nil is for ever

	LateForever bool // a table's override says forever, which a nil LateEvents cannot
}

// Lateness is how far behind the highest sequence so far an event may be. Where the
// sequence is a date or a time it is a duration, and otherwise a distance.
type Lateness struct {
	Amount     int64 // nanoseconds, or units of the sequence
	IsDuration bool
}

// TableOptions returns the flow's options with a source table's overrides
// applied. Overriding a list or its except list replaces both. A Type 1 table
// has no history to track, and so gets neither tracking list.
//
// The overrides of a table's former names apply too, below its own. None of them
// lets in a column that another leaves out, other than by a column_list of its own.
func (in Input) TableOptions(name record.Name) AutoCDC {
	options := in.AutoCDC
	var only, except []string
	for _, name := range append(slices.Clip(in.Renames.Former(name)), name) {
		own := in.Tables[name]
		if own.ColumnList == nil {
			own.ColumnList = only
		}
		if except != nil {
			own.ExceptColumnList = slices.Concat(except, own.ExceptColumnList)
		}
		only = own.ColumnList
		except = own.ExceptColumnList
		options = overridden(options, own)
	}
	if options.StoredAsSCDType == 1 {
		options.TrackHistoryColumnList = nil
		options.TrackHistoryExceptColumnList = nil
	}
	return options
}

func overridden(options, own AutoCDC) AutoCDC {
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
	if own.LateEvents != nil || own.LateForever {
		options.LateEvents = own.LateEvents
	}
	if own.ColumnList != nil || own.ExceptColumnList != nil {
		options.ColumnList = own.ColumnList
		options.ExceptColumnList = own.ExceptColumnList
	}
	if own.ChoosesTracking() {
		options.TrackHistoryColumnList = own.TrackHistoryColumnList
		options.TrackHistoryExceptColumnList = own.TrackHistoryExceptColumnList
	}
	return options
}

// ChoosesTracking reports whether either tracking list is given.
func (a AutoCDC) ChoosesTracking() bool {
	return a.TrackHistoryColumnList != nil || a.TrackHistoryExceptColumnList != nil
}

// overridePolicies applies a table's own masks, policies and audit options.
func (a *AutoCDC) overridePolicies(own AutoCDC) {
	a.Mask = WithMasks(a.Mask, own.Mask)
	a.OnNewColumn = cmp.Or(own.OnNewColumn, a.OnNewColumn)
	a.OnKeyless = cmp.Or(own.OnKeyless, a.OnKeyless)
	a.Retain = max(cmp.Or(own.Retain, a.Retain), 0)
	a.UntrackedValues = cmp.Or(own.UntrackedValues, a.UntrackedValues)
	if own.MetadataColumns != nil {
		a.MetadataColumns = own.MetadataColumns
	}
}

// WithMasks returns a flow's masks and a table's own, which win.
func WithMasks(flow, own map[string]string) map[string]string {
	if own == nil {
		return flow
	}
	all := map[string]string{}
	maps.Copy(all, flow)
	maps.Copy(all, own)
	return all
}
