package mysql

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/column"
	"github.com/varve-cdc/varve/capture/mysql/internal/links"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// trimInterval is how long the links can still go back to a checkpoint that has been superseded.
// An observer may have read the flow's checkpoint a moment before it takes its copy of them.
const trimInterval = 30 * time.Second

func (s *session) newCascades() cascades {
	return cascades{
		needed:     !s.server.logsCascades(),
		decoders:   map[record.Name]*linkDecoder{},
		mapped:     map[uint64]*linkDecoder{},
		collations: map[string]*collation{},
	}
}

// hasStoredLinks reports whether an earlier run may have left links.
func (r *run) hasStoredLinks() bool {
	_, err := os.Stat(r.source.StateDir)
	return r.source.StateDir != "" && err == nil
}

// openLinks opens the flow's links, or for an observer a copy of them.
func (r *run) openLinks() (err error) {
	dir := r.source.StateDir
	if r.observing || dir == "" {
		if dir, err = os.MkdirTemp(r.tempDir, "varve-cascades-"); err != nil {
			return fault.Errorf("make a folder for the index of foreign keys: %w", err).
				Fix("set TMPDIR to one that can be written")
		}
		r.cascades.scratch = dir
	}
	if r.observing && r.hasStoredLinks() {
		if err := links.Clone(r.source.StateDir, dir); err != nil {
			return err
		}
	}
	// Whoever has the password can read the same values in the source.
	r.cascades.store, err = links.Open(dir, r.source.address.Password)
	return err
}

// needLinks opens the links, empty, unless they are open.
func (r *run) needLinks() error {
	if r.cascades.store != nil {
		return nil
	}
	if err := r.openLinks(); err != nil {
		return err
	}
	return r.cascades.store.Clear()
}

func (r *run) closeLinks() error {
	var err error
	if r.cascades.store != nil {
		err = r.cascades.store.Close()
	}
	if r.cascades.scratch != "" {
		err = errors.Join(err, os.RemoveAll(r.cascades.scratch))
	}
	return err
}

// markLinks is called before a checkpoint is handed on, and so before it can be committed.
func (r *run) markLinks(checkpoint record.Checkpoint) error {
	c := &r.cascades
	if c.store == nil || r.observing {
		return nil
	}
	if err := c.store.Mark(checkpoint, c.settled); err != nil {
		return err
	}
	if time.Since(c.lastTrim) < trimInterval {
		return nil
	}
	superseded := c.trimTo
	c.trimTo = r.acked.Load()
	c.lastTrim = time.Now()
	if superseded == nil {
		return nil
	}
	return c.store.Trim(*superseded)
}

func (r *run) settleLinks() {
	if r.cascades.store != nil {
		r.cascades.settled = r.cascades.store.Version()
	}
}

// setFamily replaces the family, and stores that.
func (r *run) setFamily(f family) error {
	r.cascades.family = f
	return r.saveFamily()
}

// saveFamily follows any change of the family.
func (r *run) saveFamily() error {
	c := &r.cascades
	c.edges = c.family.edges()
	clear(c.decoders)
	if c.store == nil && (len(c.family) == 0 || !c.needed) {
		return nil
	}
	if err := r.needLinks(); err != nil {
		return err
	}
	encoded, err := json.Marshal(c.family.sorted())
	if err != nil {
		return err
	}
	return c.store.SetDefinitions(encoded)
}

func (r *run) retire(c *child) {
	for _, generation := range []links.Generation{c.Generation, c.Loading} {
		if generation != 0 {
			r.cascades.store.Retire(generation)
		}
	}
	c.Generation = 0
	c.Loading = 0
}

// forgetLinks gives up a child's links until the next snapshot.
func (r *run) forgetLinks(ctx context.Context, c *child) error {
	if c.linksInUse() != 0 {
		r.retire(c)
		if err := r.saveFamily(); err != nil {
			return err
		}
	}
	return r.askForSurvey(ctx)
}

// forgetFamily is for a run that does not go on from where the links are.
func (r *run) forgetFamily() error {
	for _, c := range r.cascades.family {
		r.retire(c)
	}
	return r.setFamily(family{})
}

// recallFamily finds the foreign keys and the links as they were at the flow's checkpoint.
func (r *run) recallFamily(ctx context.Context) error {
	defer r.settleLinks()
	if r.hasStoredLinks() {
		if restored, err := r.restoreFamily(); restored || err != nil {
			return err
		}
	}
	return r.guessFamily(ctx)
}

func (r *run) restoreFamily() (bool, error) {
	if err := r.openLinks(); err != nil {
		return false, err
	}
	store := r.cascades.store
	if found, err := store.Rewind(*r.start.Checkpoint); !found || err != nil {
		return false, err
	}
	encoded, err := store.Definitions()
	if err != nil {
		return false, err
	}
	var children []*child
	if json.Unmarshal(encoded, &children) != nil { // The store was first written after this checkpoint.
		return false, store.Clear()
	}
	restored := family{}
	var generations []links.Generation
	for _, c := range children {
		restored[r.server.fold(c.Name)] = c
		generations = append(generations, c.Generation, c.Loading)
		r.cascades.needed = r.cascades.needed || c.linksInUse() != 0
	}
	r.cascades.family = restored
	r.cascades.edges = restored.edges()
	return true, store.KeepOnly(generations)
}

// guessFamily takes the foreign keys from the catalog, and the links from what the flow has committed.
func (r *run) guessFamily(ctx context.Context) error {
	found, err := r.server.survey(ctx, r.selection)
	if err != nil {
		return err
	}
	guess, err := r.readFamily(ctx, found)
	if err != nil {
		return err
	}
	for _, c := range guess.sorted() {
		c.guessed = true
		if err := r.loadCommitted(ctx, c); err != nil {
			return err
		}
	}
	return r.setFamily(guess)
}

// readFamily reads the family from the catalog. A table with a history has that history's key.
func (r *run) readFamily(ctx context.Context, found []*definition) (family, error) {
	reader := r.server.newFamilyReader(found)
	reader.chooseKey = func(d *definition) []string {
		t := r.tables[r.server.fold(d.name)]
		if t == nil || !t.live ||
			slices.ContainsFunc(t.origin.Keys, func(key string) bool { return d.column(key) == nil }) {
			return d.keys
		}
		return t.origin.Keys
	}
	reader.ignores = func(d *definition, column string) bool {
		var o origin
		if t := r.tables[r.server.fold(d.name)]; t != nil {
			o = t.origin
		}
		return r.ignores(d.name, o, column)
	}
	// What reads a table by name may publish its changes as they come, with no earlier row to fill them from.
	reader.passesOn = func(d *definition, column string) bool {
		return selects(r.selection, d.name) && r.selection.ByName(d.name) && !r.selection.Ignores(d.name, column)
	}
	return reader.read(ctx, found)
}

// loadCommitted loads a child's links from its history, if that is whole and has the columns.
func (r *run) loadCommitted(ctx context.Context, c *child) error {
	t := r.tables[r.server.fold(c.Name)]
	if !r.cascades.needed || r.start.Current == nil || c.Keys == 0 ||
		t == nil || t.origin.Gap != nil || t.origin.Parts != nil || t.committed.Position != r.start.Checkpoint.Position {
		return nil
	}
	var fields []record.Field
	for _, name := range c.Columns {
		noted := t.origin.column(name)
		if noted == nil || !parseType(noted.Type).SharesColumn(c.definition.column(name).Type()) {
			return nil
		}
		fields = append(fields, t.origin.Lineage.Field(name))
	}
	if err := r.needLinks(); err != nil {
		return err
	}
	c.Generation = links.NewGeneration()
	whole, err := r.start.Current(ctx, t.name, fields, func(row record.Row) error {
		return r.eachLink(ctx, c, c.Generation, row, r.linkWriters(c).load)
	})
	if !whole {
		r.retire(c)
	}
	return err
}

// planFamily gives a snapshot the family that the catalog has now, and chooses the links to load.
// A table that is copied may have drifted, and so may its links.
func (r *run) planFamily(ctx context.Context, found []*definition) (err error) {
	s := r.snapshot
	if s.family, err = r.readFamily(ctx, found); err != nil {
		return err
	}
	s.edges = nil
	s.loads = map[record.Name]*table{}
	clear(r.cascades.decoders)
	keepsLinks := !r.observing && r.cascades.needed
	readsChild := false
	asked := slices.ContainsFunc(s.tables, func(t *table) bool { return t.asked })
	for name, c := range s.family {
		current := r.cascades.family[name]
		t := r.tables[name]
		copied := slices.Contains(s.tables, t) || t == nil && asked
		lacksLinks := !c.sameDefinition(current) || current.Generation == 0 && !r.isLoading(name)
		if keepsLinks && c.Keys > 0 && (copied || lacksLinks && !r.defers(c.Name)) {
			s.loads[name] = r.linkTable(c)
			if c.Counted && !slices.Contains(s.keyless, c.Name) && s.views == nil {
				s.keyless = append(s.keyless, c.Name)
			}
		}
		readsChild = readsChild || copied || s.loads[name] != nil
	}
	if readsChild {
		s.edges = s.family.edges()
	}
	return nil
}

// linkTable returns a child as a table to copy that has only the columns of its links.
func (r *run) linkTable(c *child) *table {
	d := *c.definition
	d.columns = make([]column.Column, len(c.Columns))
	for i, name := range c.Columns {
		d.columns[i] = *c.definition.column(name)
		d.columns[i].Charset = r.charsets.named(d.charsets[name])
	}
	t := &table{name: c.Name, copy: &tableCopy{definition: &d, overlay: map[string]record.Row{}}}
	o := origin{Columns: noteColumns(d.columns)}
	if !c.Counted {
		o.Keys = c.Columns[:c.Keys]
	}
	t.setOrigin(o)
	return t
}

// changesFamily reports whether a snapshot has anything to do for cascades.
func (r *run) changesFamily(s *snapshot) bool {
	return !r.observing && (len(s.loads) > 0 || !s.family.sameDefinitions(r.cascades.family))
}

// adoptFamily takes on a snapshot's family, where the stream is at its end.
func (r *run) adoptFamily(ctx context.Context, inParts map[*table]txlog.Parts) error {
	s := r.snapshot
	r.cascades.retries = 0
	if !r.changesFamily(s) {
		r.confirmFamily()
		return nil
	}
	for name, c := range s.family {
		current := r.cascades.family[name]
		_, isInParts := inParts[r.tables[name]]
		switch load := s.loads[name]; {
		case load != nil && isInParts && s.family.canLoadFromParts(name, r.tables[name]):
			if err := r.needLinks(); err != nil {
				return err
			}
			c.Loading = links.NewGeneration()
			if c.sameDefinition(current) {
				c.Generation = current.Generation
				current.Generation = 0
			}
		case load != nil:
			if err := r.loadLinks(ctx, c, load); err != nil {
				return err
			}
		case c.sameDefinition(current):
			c.Generation = current.Generation
			c.Loading = current.Loading
			current.Generation = 0
			current.Loading = 0
		}
	}
	for _, c := range r.cascades.family {
		r.retire(c)
	}
	return r.setFamily(s.family)
}

// confirmFamily says that the log has caught up with the catalog from which the family was guessed.
func (r *run) confirmFamily() {
	for _, c := range r.cascades.family {
		c.guessed = false
	}
}

func (r *run) loadLinks(ctx context.Context, c *child, load *table) error {
	if err := r.needLinks(); err != nil {
		return err
	}
	c.Generation = links.NewGeneration()
	r.log.Info("indexing foreign keys from one snapshot, while the log waits", "table", c.Name.String())
	task := "index the foreign keys of " + c.Name.String()
	return readTable(ctx, r.snapshot.views, load, task, r.start.Progress, func(rows []record.Row) error {
		for _, row := range rows {
			if err := r.eachLink(ctx, c, c.Generation, row, r.linkWriters(c).load); err != nil {
				return err
			}
		}
		return nil
	})
}
