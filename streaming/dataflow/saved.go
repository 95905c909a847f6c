package dataflow

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"maps"
	"regexp"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
	"github.com/varve-cdc/varve/streaming/op"
)

// The first byte of a key of the journal says what it is.
const (
	savedKey     = 'c' // the last checkpoint, as JSON
	stateKey     = 's' // + a step's shard + the operator's key
	outboxKey    = 'o' // + an output + an epoch + a chunk's number
	heldKey      = 'h' // + a number: a batch for streams that have stopped
	deliveredKey = 'd' // + an output: the last checkpoint that it committed
	unusedKey    = 'u' // + an operator's key: never written
)

// savedVersion is raised whenever what a graph stores changes its meaning.
// Version 2 may have stopped and recomputed streams, and reads version 1 as it is.
const savedVersion = 2

const (
	refreshFully = "run once with --full-refresh, which starts the flow anew and keeps its tables so far under other names"
	startAfresh  = "change it back; or " + refreshFully
)

// saved is a checkpoint of a graph. An epoch has its own copy, whose parts are replaced and never changed.
type saved struct {
	Version int                     `json:"version"`
	Epoch   uint64                  `json:"epoch"`
	Inputs  map[string]savedInput   `json:"inputs"`
	Streams map[string]*savedStream `json:"streams"`
	Outputs map[string]savedOutput  `json:"outputs"`

	// HeldNext is the number of the next batch that is held for stopped streams, and HeldBytes the size of those so far.
	HeldNext  uint64 `json:"held_next,omitempty"`
	HeldBytes int64  `json:"held_bytes,omitempty"`

	Backfill *savedBackfill `json:"backfill,omitempty"`

	// Fields are those of the outputs as far as the inputs have been read, which a stopped stream has yet to reach.
	Fields outputFields `json:"fields,omitempty"`

	// parked has the own state of the streams whose shadows are in Streams.
	parked map[string]*savedStream
}

type savedInput struct {
	Checkpoint *record.Checkpoint `json:"checkpoint"`
	Tables     []savedTable       `json:"tables,omitempty"`

	// Ahead is as in Committed. A graph that has lost its state reads the log again for the target that is furthest
	// behind.
	Ahead []record.Checkpoint `json:"ahead,omitempty"`

	// Newcomer says that the source has yet to admit the graph, whatever its targets have had of other inputs.
	Newcomer bool `json:"newcomer,omitempty"`
}

type savedTable struct {
	Name   record.Name `json:"name"`
	Origin string      `json:"origin"`
}

type savedStream struct {
	Signature  []string          `json:"signature,omitempty"`
	ID         uint64            `json:"id"` // of its state, which a later stream of this name does not inherit
	Reader     savedReader       `json:"reader,omitzero"`
	Watermark  *int64            `json:"watermark,omitempty"`
	Partitions map[string]int64  `json:"partitions,omitempty"`
	Steps      map[int]savedStep `json:"steps,omitempty"`

	// FittedScales is false where the state holds decimals that were computed with fixed scales.
	FittedScales bool `json:"fitted_scales,omitempty"`

	// Collations names those by which its steps have compared values.
	Collations string `json:"collations,omitempty"`

	// MasksOfState names the masks on the columns of events that its steps keep.
	MasksOfState string `json:"masks_of_state,omitempty"`

	// StepsID, unless zero, stands in for ID in the keys of all but its reader. A recomputation changes it.
	StepsID uint64 `json:"steps_id,omitempty"`

	// Unfilled says that it, or an output of it, has yet to be given the rows that came before it.
	Unfilled bool `json:"unfilled,omitempty"`

	Stop *savedStop `json:"stop,omitempty"`
}

type savedReader struct {
	Table  record.Name     `json:"table,omitzero"`
	Shape  *op.Shape       `json:"shape,omitempty"`
	Layout []record.Column `json:"layout,omitempty"`
	Copied bool            `json:"copied,omitempty"`
	Swept  uint64          `json:"swept,omitempty"` // the signature of its last scrub
	Masks  string          `json:"masks,omitempty"` // the stream's, as of its last copy

	Parts *savedParts `json:"parts,omitempty"`

	// GoneAt, unless zero, is the instant since which the source has had no table of that name.
	GoneAt record.Stamp `json:"gone_at,omitempty"`

	// Rekeys says that its rows are under another key than its table has now, until the next copy.
	Rekeys bool `json:"rekeys,omitempty"`

	// Fields has the identity of each column of a database's table, by its name.
	Fields map[string]record.Field `json:"fields,omitempty"`

	// Unread are the columns that its copy may lack the values of, since nothing had a use for them.
	Unread []string `json:"unread,omitempty"`

	// These are of an envelope feed. Truncated is the order of its latest truncate,
	// and Inherits says that a message has left out a value.
	Truncated []byte `json:"truncated,omitempty"`
	Inherits  bool   `json:"inherits,omitempty"`

	// Senders has the progress of those of an ordered exchange.
	Senders map[string]progress `json:"senders,omitempty"`
}

type savedStep struct {
	Layouts [][]record.Column `json:"layouts,omitempty"`
	Kept    string            `json:"kept,omitempty"`
	Seeded  bool              `json:"seeded,omitempty"`
	Swept   uint64            `json:"swept,omitempty"` // the signature of its last scrub
}

type savedOutput struct {
	Role   string            `json:"role,omitempty"`
	End    record.Checkpoint `json:"end"`
	Keys   []string          `json:"keys,omitempty"`   // once they are chosen
	Copied []record.Name     `json:"copied,omitempty"` // the tables that it has been given

	// Exchange says how the output has divided its rows, if it is one.
	Exchange string `json:"exchange,omitempty"`

	// Latest is the time of the latest message, for an exchange that is ordered.
	Latest record.Stamp `json:"latest,omitempty"`

	// KeyFields are the identities of Keys, which outlast a rename.
	KeyFields []record.Field `json:"key_fields,omitempty"`
	// Replaces says that the target has rows from a state that was lost, which the next copy replaces.
	Replaces bool `json:"replaces,omitempty"`

	// SharedStamp, unless zero, is the stamp of a recomputation, which the source's next transaction may have too.
	SharedStamp record.Stamp `json:"borrowed,omitempty"`

	// Missed is the gap that ends when those rows are replaced. One that has no reason is needed only while a copy
	// is awaited.
	Missed *record.Gap `json:"missed,omitempty"`

	// Admitted and Columns are what an output of messages had met, before anything was new to it.
	Admitted []record.Name  `json:"admitted,omitempty"`
	Columns  []savedColumns `json:"columns,omitempty"`

	// Choice is the output's, as of the last copy of its tables.
	Choice string `json:"choice,omitempty"`

	// Masked says that the outbox is behind the output's Masker. In format 1 it was in front of it.
	Masked bool `json:"masked,omitempty"`

	// Gaps are open until the copies of all the tables that the output is computed from have begun.
	Gaps []record.Gap `json:"gaps,omitempty"`

	// InputGaps are those of its tables that the output has passed on, and whose ends it has not.
	InputGaps []record.Gap `json:"input_gaps,omitempty"`

	// PartsGaps are a relay's, and are open until their tables' copies in parts have ended.
	PartsGaps []record.Gap `json:"parts_gaps,omitempty"`
}

// readerPrefix begins the keys of a stream's copy of its table.
func (s *savedStream) readerPrefix() []byte { return statePrefix(s.ID, 0, 0) }

// prefix begins the keys of one shard of a step.
func (s *savedStream) prefix(step, shard int) []byte {
	return statePrefix(cmp.Or(s.StepsID, s.ID), step, shard)
}

func statePrefix(id uint64, step, shard int) []byte {
	prefix := binary.BigEndian.AppendUint64([]byte{stateKey}, id)
	return append(binary.BigEndian.AppendUint16(prefix, uint16(step)), byte(shard))
}

func newSaved() *saved {
	return &saved{
		Version: savedVersion, Inputs: map[string]savedInput{}, Streams: map[string]*savedStream{},
		Outputs: map[string]savedOutput{},
	}
}

func loadSaved(journal *state.Journal) (*saved, error) {
	encoded, err := journal.Get([]byte{savedKey})
	if err != nil {
		return nil, err
	}
	return parseSaved(encoded)
}

func parseSaved(encoded []byte) (*saved, error) {
	s := newSaved()
	if encoded == nil {
		return s, nil
	}
	if err := json.Unmarshal(encoded, s); err != nil || s.Version < 1 || s.Version > savedVersion {
		return nil, fault.Errorf("the checkpoint of the streaming state is damaged, "+
			"or has the format %d where this Varve reads %d",
			s.Version, savedVersion).Fix("run the Varve that wrote it, or run once with --full-refresh")
	}
	return s, nil
}

// next returns the copy that the following epoch fills in. What that does not pass through stays as it is.
func (s *saved) next() *saved {
	next := *s
	next.Version = savedVersion
	next.Epoch++
	next.Inputs = maps.Clone(s.Inputs)
	next.Outputs = maps.Clone(s.Outputs)
	next.Streams = map[string]*savedStream{}
	for name, stream := range s.Streams {
		own := *stream
		own.Steps = map[int]savedStep{}
		maps.Copy(own.Steps, stream.Steps)
		next.Streams[name] = &own
	}
	return &next
}

// difference names the first way in which two signatures differ, or returns "".
func difference(was, is []string) string {
	for i := range max(len(was), len(is)) {
		switch {
		case i >= len(was):
			return "it has gained " + is[len(is)-1]
		case i >= len(is):
			return "it has lost " + was[len(was)-1]
		case was[i] != is[i]:
			return "it had " + was[i] + ", and now has " + is[i]
		}
	}
	return ""
}

// withoutStoredNames takes out of a signature the names of streams that no pipeline file has. Those have a plus sign.
func withoutStoredNames(signature string) string {
	signature = regexp.MustCompile(`"with":"[^"]*\+[^"]*",`).ReplaceAllString(signature, "")
	return regexp.MustCompile(`\bfrom [^\s"+]+\+\d+`).ReplaceAllString(signature, "from a repartition topic")
}

func (s savedInput) table(name record.Name) int {
	return slices.IndexFunc(s.Tables, func(t savedTable) bool { return t.Name == name })
}

// before orders the checkpoints of one output.
func before(a, b record.Checkpoint) bool {
	return a.Stamp < b.Stamp || a.Stamp == b.Stamp && a.Position < b.Position
}
