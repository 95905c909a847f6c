package dataflow

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/op"
)

// A stream's state means something only under the steps that made it. So one that has been edited is recomputed: its
// steps start empty, and its readers send their copies of their tables through them again. Each table behind it is
// emptied and filled in one transaction, of which Auto CDC stores only the differences, so its history goes on.
// The same gives its rows to a new stream or output that reads an old stream, and mends one that has missed changes.

// recomputation says what a run recomputes before it follows its inputs.
type recomputation struct {
	// streams start empty. Ancestors keep nothing but their tables, and only pass those on.
	streams, ancestors streamSet

	// differing are those of streams whose results may not be what they were.
	differing streamSet

	// rewound are those of streams that are then taken back to where they stopped.
	rewound streamSet
}

// admit holds the streams against those that made the state. It adds the new ones, and marks those that must be
// recomputed.
func (s *saved) admit(p *plan) error {
	maps.DeleteFunc(s.Streams, func(name string, _ *savedStream) bool { return p.streams[name] == nil })
	maps.DeleteFunc(s.Outputs, func(name string, _ savedOutput) bool {
		return !slices.ContainsFunc(p.Outputs, func(o Output) bool { return o.Name == name })
	})
	p.chooseStopped(s)
	for _, spec := range p.Streams {
		stream := p.streams[spec.Name]
		if s.Streams[spec.Name] == nil {
			stream.isNew = true
			s.Streams[spec.Name] = &savedStream{
				Signature: stream.signature, ID: s.newID(spec.Name), FittedScales: true, Collations: unknownCollations,
			}
		}
		own := s.Streams[spec.Name]
		if s.Version == 1 && stream.Kind == Envelopes { // That format did not note a feed's masks.
			own.Reader.Masks = stream.Masks
		}
		for _, n := range p.nodes {
			isOld := func(input *node) bool { return input.stream != stream && input.traits.Updating && !input.stream.isNew }
			if stream.isNew && n.stream == stream && slices.ContainsFunc(n.inputs, isOld) {
				own.Unfilled = true
			}
		}
		if err := stream.admitTable(own); err != nil {
			return err
		}
	}
	s.chooseScales(p)
	for _, o := range p.Outputs {
		had, known := s.Outputs[o.Name]
		if had.Role != "" && o.role() != "" && had.Role != o.role() {
			return fault.Usage("flow %s has written %s, and would now write %s", o.Name, had.Role, o.role()).Fix(startAfresh)
		}
		if err := p.checkExchange(&o, had); err != nil {
			return err
		}
		stream := p.streams[o.Stream]
		_, copied := s.Outputs[o.SeededFrom]
		lacksRows := o.Refills || !known && !copied
		if lacksRows && stream != nil && !o.Late && !stream.isNew && stream.Updating {
			s.Streams[o.Stream].Unfilled = true
		}
	}
	for _, spec := range p.Streams {
		stream := p.streams[spec.Name]
		own := s.Streams[spec.Name]
		if stream.stopped {
			continue
		}
		if own.holds() && own.Stop.Masks != stream.Masks && !stream.Logged {
			return fault.Usage("flow %s has other masks than the records that have waited for it since it stopped", stream.Flow).
				Fix("run once with --full-refresh %s; or let it catch up under the old masks first", stream.Flow)
		}
		stream.noteChanges(p, own)
	}
	return nil
}

// admitTable refuses another table than the stream has read, unless that one was renamed.
func (s *planned) admitTable(own *savedStream) error {
	had := own.Reader.Table
	if had == (record.Name{}) || !s.Logged || s.Selects == nil || s.Selects(had) {
		return nil
	}
	if s.WasNamed == nil || !s.WasNamed(had) {
		return fault.Usage("flow %s has read %s, and would now read another table", s.Flow, had).
			Fix("if the table was renamed, give it `renamed_from: [%s]` under the flow's `tables`; otherwise %s", had, startAfresh)
	}
	s.change = "reads its table under another name"
	s.renamedAt = own.Reader.GoneAt
	s.recopies = true
	return nil
}

// newID returns one for some state that no earlier state has had.
func (s *saved) newID(name string) uint64 {
	return xxh3.HashString(strconv.FormatUint(s.Epoch, 10) + " " + name)
}

// noteChanges finds out why a stream's state would no longer do, if there is a reason.
func (s *planned) noteChanges(p *plan, own *savedStream) {
	if change := difference(own.Signature, s.signature); change != "" {
		s.change = "has state that would mean something else now: " + withoutStoredNames(change)
		s.recopies = s.recopies || len(own.Signature) > 0 && len(s.signature) > 0 && own.Signature[0] != s.signature[0]
	}
	if s.change == "" && (p.canDrop(s) || !p.canRebuild()) { // Any other is rebuilt with the whole state.
		s.change = p.changeOfCollations(s, own)
	}
	masks := p.masksOfState(s)
	own.MasksOfState = cmp.Or(own.MasksOfState, masks)
	if own.MasksOfState != masks && s.change == "" {
		s.change = "has state that was made under other masks: it had " + own.MasksOfState + ", and now has " + masks
	}
	needed := slices.IndexFunc(own.Reader.Unread, func(column string) bool { return p.Reads(s.Name, column) })
	if needed >= 0 && (s.change != "" || own.Stop != nil || p.feedsNewSteps(s)) {
		s.change = cmp.Or(s.change,
			"now needs the column "+strconv.Quote(own.Reader.Unread[needed])+", which it has not kept")
		s.recopies = true
	}
	// The rows that are kept must not reach steps or tables that they have not been through, unless they are fit for
	// that.
	isRead := s.change != "" || own.Stop != nil || own.Unfilled || p.feedsNewSteps(s) ||
		s.Kind == Envelopes && p.feedsState(s)
	switch {
	case !isRead || !own.Reader.Copied && (s.Kind != Envelopes || own.Reader.Shape == nil):
	case own.Reader.Masks != s.Masks:
		s.change = cmp.Or(s.change, "has other masks than the rows that are kept for it")
		s.recopies = true
	case s.Logged && !p.canBind(s, own.Reader.Shape):
		s.change = cmp.Or(s.change, "now needs a column that its table did not have when it last ran")
		s.recopies = true
	}
	switch stop := own.Stop; {
	case stop == nil:
	case stop.Dropped || !slices.Equal(stop.Frontier, p.frontierOf(s)):
		s.change = cmp.Or(s.change, "has missed changes while it was stopped")
		s.recopies = s.recopies || stop.Reader
		stop.Dropped = true
	}
}

// canBind reports whether the steps behind a stream's reader could take rows of the shape that its copy has.
func (p *plan) canBind(s *planned, stored *op.Shape) bool {
	shapes := make([]*op.Shape, len(p.nodes))
	changed := make([]bool, len(p.nodes))
	for _, n := range p.nodes {
		shapes[n.number] = n.expected
		var inputs []*op.Shape
		for _, input := range n.inputs {
			inputs = append(inputs, shapes[input.number])
			changed[n.number] = changed[n.number] || changed[input.number]
		}
		if n.isReader() && n.stream == s && stored != nil {
			collated := *stored
			collated.Columns = n.work.(*reader).withCollations(stored.Columns)
			collated.Scales = s.scales
			shapes[n.number] = &collated
			changed[n.number] = true
		} else if changed[n.number] && n.operator != nil && n.expected != nil && !slices.Contains(inputs, nil) {
			var err error
			if shapes[n.number], err = n.operator().Bind(inputs); err != nil {
				return false
			}
		}
	}
	return true
}

// feedsNewSteps reports whether a stream is read by one whose steps are new or edited.
func (p *plan) feedsNewSteps(s *planned) bool {
	set := streamSet{s: true}
	p.addDescendants(set)
	for other := range set {
		own := p.found.Streams[other.Name]
		if other != s && (own == nil || difference(own.Signature, other.signature) != "") {
			return true
		}
	}
	return false
}

// feedsState reports whether a stream, or one that reads it, keeps anything that is made of its rows.
func (p *plan) feedsState(s *planned) bool {
	p, s = p.whole(s)
	set := streamSet{s: true}
	p.addDescendants(set)
	return slices.ContainsFunc(p.inOrder(set), func(other *planned) bool { return !other.Stateless })
}

// keepsResults reports whether a stream has any state besides a copy of its table.
func (p *plan) keepsResults(s *planned) bool {
	return slices.ContainsFunc(p.nodes, func(n *node) bool {
		return n.stream == s && !n.isReader() && (n.keepsState() || n.timeColumn != "")
	})
}

// isRepeatable reports whether a stream's rows follow from its readers' copies of their tables alone.
func (p *plan) isRepeatable(s *planned) bool {
	return !slices.ContainsFunc(p.nodes, func(n *node) bool {
		work, keyed := n.work.(*sharded)
		return s.last.reads(n) && (n.isReader() && !n.traits.Updating || keyed && !work.repeatable)
	})
}

// isReplaceable reports whether an output is a table that can be emptied and filled again.
func (p *plan) isReplaceable(o *Output) bool {
	return !o.Late && (o.Form == Rows || o.Form == Versioned) && p.streams[o.Stream].Updating
}

// planRecomputation returns what has to be recomputed, or nil. It refuses a stream that would need that and cannot
// have it.
func (p *plan) planRecomputation(last *saved) (*recomputation, error) {
	c := &recomputation{streams: streamSet{}, differing: streamSet{}}
	for _, spec := range p.Streams {
		s := p.streams[spec.Name]
		if s.stopped || s.backfills || s.change == "" && !last.Streams[s.Name].Unfilled {
			continue
		}
		own := streamSet{s: true}
		differing := streamSet{}
		p.grow(own, p.keepsResults)
		if s.change != "" {
			differing[s] = true
			p.addDescendants(differing)
		}
		if err := p.checkRecomputable(last, s, own, differing); err != nil {
			return nil, s.blame(err)
		}
		maps.Copy(c.streams, own)
		maps.Copy(c.differing, differing)
	}
	if len(c.streams) == 0 {
		return nil, nil
	}
	c.ancestors = p.ancestorsOf(c.streams)
	return c, nil
}

// checkRecomputable refuses a stream for whose sake some would have to be recomputed that cannot be.
func (p *plan) checkRecomputable(last *saved, cause *planned, streams, differing streamSet) error {
	refusal := func(obstacle string) error {
		what := cause.change
		if what == "" {
			what = "has a new reader or destination, which needs the rows that it gave out before"
		}
		return fault.Usage("flow %s %s; and %s", cause.Flow, what, obstacle).
			Fix("%s", p.fixOfChange(cause, last.Streams[cause.Name]))
	}
	for _, s := range p.inOrder(streams) {
		readsEvents := slices.ContainsFunc(p.nodes, func(n *node) bool {
			return s.last.reads(n) && n.isReader() && !n.traits.Updating && !n.stream.isNew
		})
		if readsEvents || !s.isNew && !p.isRepeatable(s) {
			return refusal("the results of flow " + s.Flow + " cannot be worked out again from the rows that are kept")
		}
		if s.recopies && !s.Logged {
			return refusal("a feed cannot be copied again")
		}
	}
	for _, o := range p.outputsIn(streams) {
		had, known := last.Outputs[o.Name]
		s := p.streams[o.Stream]
		keys := p.fields[o.Name].namesOf(had.KeyFields, had.Keys)
		switch {
		case o.Late:
		case !known && o.Form == Feed && !s.isNew:
			return refusal("the earlier messages of a feed cannot be given to " + o.Name)
		case !known || !differing[s]:
		case !p.isReplaceable(o):
			return refusal("what " + o.title() + " has been given cannot be taken back")
		case s.last.expected != nil && !o.keeps(keys, s.last.expected):
			return refusal(fmt.Sprintf("its table has the key (%s), which no longer identifies a row",
				strings.Join(keys, ", ")))
		case o.retypedKey(s.last.expected) != "":
			return refusal(o.retypedKey(s.last.expected))
		}
	}
	return nil
}

// retypedKey says which key column of an output's table could not hold the values of a shape, or returns "".
func (o *Output) retypedKey(shape *op.Shape) string {
	for i := 0; shape != nil && i < len(o.StoredKeys); i++ {
		key := o.StoredKeys[i]
		if at := record.ColumnIndex(shape.Columns, key.Name); at >= 0 && !key.Type.SharesColumn(shape.Columns[at].Type) {
			return fmt.Sprintf("the key column %q of %s is %s, and would now be %s",
				key.Name, o.Into, key.Type, shape.Columns[at].Type)
		}
	}
	return ""
}

// keeps reports whether the key that an output's table was given still does for rows of some shape.
func (o *Output) keeps(keys []string, shape *op.Shape) bool {
	if keys == nil || o.Keys != nil || slices.Equal(keys, []string{RowID}) {
		return true
	}
	lacks := func(name string) bool { return record.ColumnIndex(shape.Columns, name) < 0 }
	return identifies(keys, shape) && !slices.ContainsFunc(keys, lacks)
}

// prepareRecomputation empties the state of the streams that are recomputed, and tells their outputs what to expect.
func (r *run) prepareRecomputation(last *saved) error {
	c, err := r.planRecomputation(last)
	if c == nil {
		return err
	}
	for s := range c.streams {
		if s.stopped { // What is held for it would no longer fit what comes after.
			last.Streams[s.Name].Stop.Dropped = true
			delete(c.streams, s)
		}
	}
	if err := r.includeHeld(c, last); err != nil {
		return err
	}
	for _, o := range r.outlets {
		if c.streams[o.stream] && !o.absent {
			o.expectRecomputation(c, last)
		}
	}
	for _, s := range r.inOrder(c.streams) {
		own := last.Streams[s.Name]
		fresh := &savedStream{
			Signature: s.signature, ID: own.ID, StepsID: last.newID("steps of " + s.Name), Reader: own.Reader,
			FittedScales: own.FittedScales, Collations: r.collationsOf(s), MasksOfState: r.masksOfState(s),
		}
		if s.recopies {
			fresh.ID = fresh.StepsID
			fresh.Reader = savedReader{Fields: own.Reader.Fields} // The copy then shows what has been renamed.
		}
		if c.rewound[s] {
			stop := *own.Stop
			stop.RewoundAt = last.HeldNext
			fresh.Stop = &stop
		}
		last.Streams[s.Name] = fresh
		if s.change != "" {
			r.Logger.Info("recomputing a flow, whose tables keep their history", "flow", s.Flow, "cause", "it "+s.change)
		}
	}
	r.recomputing = c
	return nil
}

// includeHeld decides what becomes of the batches that are held for the streams of a recomputation.
// They are all rewound, or else all dropped. An ancestor that has yet to catch up has to be recomputed too.
func (r *run) includeHeld(c *recomputation, last *saved) error {
	r.grow(c.streams, func(ancestor *planned) bool {
		return r.keepsResults(ancestor) || last.Streams[ancestor.Name].Stop != nil
	})
	maps.DeleteFunc(c.streams, func(s *planned, _ bool) bool { return s.stopped || s.backfills })
	c.ancestors = r.ancestorsOf(c.streams)
	held := streamSet{}
	for s := range c.streams {
		if last.Streams[s.Name].Stop != nil {
			held[s] = true
		}
	}
	rewinds, err := r.canRewind(c, held, last)
	if rewinds {
		c.rewound = held
		return nil
	}
	for _, s := range r.inOrder(held) {
		c.differing[s] = true
		s.change = cmp.Or(s.change, "has missed changes while it was stopped")
		r.Logger.Warn("the changes since a flow stopped cannot be given to it as it is now, so its history gets a gap",
			"flow", s.Flow)
		if err := r.checkRecomputable(last, s, held, held); err != nil {
			return s.blame(err)
		}
	}
	return err
}

// canRewind reports whether to undo what is held for some streams would give their state as of the instant when
// they stopped.
func (r *run) canRewind(c *recomputation, held streamSet, last *saved) (bool, error) {
	withReaders := maps.Clone(held)
	if len(held) == 0 || r.addDescendants(withReaders) {
		return false, nil
	}
	for ancestor := range r.ancestorsOf(held) {
		if c.differing[ancestor] || ancestor.isNew {
			return false, nil
		}
	}
	from := last.Streams[r.inOrder(held)[0].Name].Stop.From
	for s := range held {
		own := last.Streams[s.Name]
		if !own.holds() || own.Stop.From != from || own.Unfilled || s.recopies || !s.Logged {
			return false, nil
		}
		if slices.ContainsFunc(r.nodes, func(n *node) bool { return s.last.reads(n) && n.timeColumn != "" }) {
			return false, nil
		}
	}
	return r.heldRowsFit(held, from, last.HeldNext)
}

// heldRowsFit reports whether the rows of some held batches can all be read in the columns of the last of them.
func (r *run) heldRowsFit(streams streamSet, from, end uint64) (bool, error) {
	reader := &heldReader{run: r, shapes: map[string]*op.Shape{}}
	var latest *batch
	for number := end; number > from; number-- {
		b, _, err := reader.read(number - 1)
		if err != nil {
			return false, err
		}
		latest = cmp.Or(latest, b)
		for _, n := range r.nodes {
			was := b.slots[n.number].shape
			is := latest.slots[n.number].shape
			if streams[n.stream] && b.awaitsCopy(n) || was != nil && was != is && !r.standsFor(n, is, was) {
				return false, nil
			}
		}
	}
	return true, nil
}

// standsFor reports whether a node's rows of an earlier shape mean the same in a later one, as far as any step reads
// them. That can be so for a reader, which gives each column a place for good.
func (r *run) standsFor(n *node, later, earlier *op.Shape) bool {
	if !n.isReader() || later == nil || len(later.Columns) < len(earlier.Columns) {
		return false
	}
	lost := false
	for at, column := range earlier.Columns {
		if now := later.Columns[at]; now.Name != column.Name || !now.Type.Equal(column.Type) {
			lost = true
			if r.Reads(n.stream.Name, column.Name) || now.Name != "" && r.Reads(n.stream.Name, now.Name) {
				return false
			}
		}
	}
	// Beside a column that is lost, a new one may be the same under another name.
	isRead := func(column record.Column) bool { return column.Name != "" && r.Reads(n.stream.Name, column.Name) }
	return !lost || !slices.ContainsFunc(later.Columns[len(earlier.Columns):], isRead)
}

// expectRecomputation says whether an output is given the recomputed rows, and from when on they hold.
func (o *outlet) expectRecomputation(c *recomputation, last *saved) {
	had := o.saved.Role != "" || o.saved.Replaces
	if o.Late || had && !o.run.isReplaceable(o.Output) {
		return
	}
	o.recomputed = true
	if had {
		o.saved.Replaces = true
		missed := &record.Gap{From: o.saved.End.Stamp}
		if last.Streams[o.Stream].Stop != nil && !c.rewound[o.stream] {
			missed.Reason = "the flow was stopped"
			o.adoptInputGaps()
		}
		for s := range c.streams {
			if s.renamedAt != 0 && slices.Contains(o.node.readers(), s.first.readers()[0]) {
				missed = &record.Gap{From: min(missed.From, s.renamedAt), Reason: "a table of the flow was renamed"}
			}
		}
		o.saved.Missed = cmp.Or(o.saved.Missed, missed)
	}
	if !c.rewound[o.stream] && o.logged() {
		o.saved.End.Stamp = max(o.saved.End.Stamp, o.readThrough(last.Inputs))
	}
}
