package iceberg

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	ice "github.com/apache/iceberg-go"

	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/iceberg/internal/metadata"
)

const (
	// readerGrace is how long a file stays, by default, after the table has stopped naming it.
	readerGrace = 15 * time.Minute

	// orphanAge is when a file that no commit has named is removed, if its writer has been fenced.
	orphanAge   = 72 * time.Hour
	orphanCheck = 6 * time.Hour
)

type sweepTimes struct {
	committed, swept, orphans time.Time

	// failed says that the last sweep failed.
	failed bool
}

// sweep visits the tables that may have files to remove: three times within the grace,
// until that has passed since their last commit and a sweep has succeeded. A failure only costs space, so it is logged.
func (u *maintenance) sweep(ctx context.Context) {
	t, now := u.writer.target, time.Now()
	type visit struct {
		name    record.Name
		orphans bool
	}
	var due []visit
	u.mu.Lock()
	for name, at := range u.sweeps {
		if now.Sub(at.swept) >= t.grace/3 && (at.failed || !at.swept.After(at.committed.Add(t.grace+time.Second))) {
			v := visit{name, now.Sub(at.orphans) >= orphanCheck}
			due = append(due, v)
			at.swept = now
		}
	}
	u.mu.Unlock()
	for some := range slices.Chunk(due, t.compactors()) {
		_, _ = inParallel(some, func(v visit) (none struct{}, _ error) {
			s := sweeper{target: t, cutoff: now.Add(-t.grace), fenced: u.began, share: u.writer.share}
			if v.orphans {
				s.orphaned = now.Add(-max(orphanAge, 2*t.grace))
			}
			err := s.run(ctx, v.name)
			if err == nil && v.orphans && v.name == progressTable().Name {
				err = u.writer.sweepDrafts(ctx, s.orphaned)
			}
			if err != nil && ctx.Err() == nil {
				t.log.Warn("could not remove expired files; trying again later", "table", v.name.String(), "error", err)
			}
			u.mu.Lock()
			defer u.mu.Unlock()
			at := u.sweeps[v.name]
			at.failed = err != nil
			if v.orphans && !at.failed {
				at.orphans = now
			}
			return none, nil
		})
	}
}

// sweeper removes the files of one table that no reader has been led to since cutoff.
//
// A list of expired files would be lost in a crash, and a file's own age does not say
// when it fell out of use. So the sweep finds the horizon, the last snapshot written by
// cutoff, and keeps what that version of the table names, and what the current one does.
//
//   - A manifest that a version in between names is the horizon's too, or has a later number.
//   - A data file may be older than its commit, so it goes only once the manifest that
//     records its removal goes, or when it is old enough to be an orphan.
//
// Files that Varve did not write are left alone, unless it compacted them itself.
type sweeper struct {
	*target
	cutoff time.Time

	// orphaned is zero where orphans are not looked for.
	orphaned time.Time

	// fenced is the time since which a file that was begun may yet be committed, however long its writer was paused.
	fenced time.Time

	// share is the one whose orphans the sweeper can recognise.
	share share.Share

	table *tableState

	// lists has the names of the manifest lists that are needed.
	lists map[string]bool

	needed map[string]ice.ManifestFile

	// current has those of the needed manifests that the current version names.
	current map[string]bool
}

func (s *sweeper) run(ctx context.Context, name record.Name) error {
	if !s.deletesFiles() {
		return nil
	}
	v, err := s.catalog.find(ctx, name) // Another engine may have tagged a snapshot.
	if err != nil {
		return err
	}
	s.table, err = s.load(name, v)
	if s.table == nil || !collectsGarbage(s.table.meta) {
		return err
	}
	if name.Namespace != bookkeepingNamespace {
		s.table.share = s.share
	}
	listed, err := s.store.List(s.table.folder(metadataFolder))
	if err != nil {
		return err
	}
	horizon, began := s.findHorizon(listed)
	if horizon == 0 {
		return nil
	}
	if err := s.mark(listed, horizon); err != nil {
		return err
	}
	dead, removals := s.deadMetadata(listed, horizon, began)
	data, err := s.deadData(removals, began)
	if err != nil {
		return err
	}
	// The data files go before the manifests that name them.
	if err := s.removeAll(ctx, data); err != nil {
		return err
	}
	return s.removeAll(ctx, dead)
}

// findHorizon also returns when the oldest snapshot that the table had at the horizon was written.
func (s *sweeper) findHorizon(listed []objectstore.Object) (horizon int64, began time.Time) {
	for _, o := range listed {
		if sequence, kind := s.table.parseMetadataName(o.Name); kind == kindSnapshot && !o.Modified.After(s.cutoff) &&
			sequence <= s.table.meta.LastSequenceNumber() {
			horizon = max(horizon, sequence)
		}
	}
	began = s.cutoff
	for _, o := range listed {
		if s.atHorizon(o, horizon) && o.Modified.Before(began) {
			began = o.Modified
		}
	}
	return horizon, began
}

// atHorizon takes one snapshot more than a table keeps, since the last one's commit may have failed.
func (s *sweeper) atHorizon(o objectstore.Object, horizon int64) bool {
	sequence, kind := s.table.parseMetadataName(o.Name)
	return kind == kindSnapshot && sequence <= horizon && sequence >= horizon-keptSnapshots
}

func (s *sweeper) mark(listed []objectstore.Object, horizon int64) error {
	s.lists = map[string]bool{}
	s.needed = map[string]ice.ManifestFile{}
	need := func(location string) error {
		if s.lists[path.Base(location)] {
			return nil
		}
		s.lists[path.Base(location)] = true
		manifests, err := readManifestList(s.store, &metadata.Snapshot{ManifestList: location})
		for _, m := range manifests {
			s.needed[path.Base(m.FilePath())] = m
		}
		return err
	}
	for _, snapshot := range s.table.meta.Snapshots() {
		if err := need(snapshot.ManifestList); err != nil {
			return err
		}
	}
	s.current = map[string]bool{}
	for name := range s.needed {
		s.current[name] = true
	}
	for _, o := range listed {
		if s.atHorizon(o, horizon) {
			if err := need(o.Name); err != nil && !isRemnant(err) {
				return err
			}
		}
	}
	// A relocation may leave old lists behind, which lead to the original warehouse.
	maps.DeleteFunc(s.needed, func(name string, m ice.ManifestFile) bool {
		return !s.current[name] && s.table.isFormerHome(m.FilePath())
	})
	return nil
}

// isRemnant reports whether a file that the current version does not name was cut short by a crash, or removed by
// another engine.
func isRemnant(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, errUnreadable)
}

// deadMetadata also returns, of the dead files, the manifests that record removals.
func (s *sweeper) deadMetadata(listed []objectstore.Object, horizon int64, began time.Time) (dead, removals []string) {
	logged := map[string]bool{path.Base(s.table.stored.Location): true}
	for _, previous := range s.table.meta.PreviousFiles() {
		logged[path.Base(previous)] = true
	}
	for _, o := range listed {
		name := path.Base(o.Name)
		switch sequence, kind := s.table.parseMetadataName(o.Name); {
		case kind != "" && sequence <= horizon && !s.lists[name] && s.needed[name] == nil:
			dead = append(dead, o.Name)
			if kind == kindRemoved {
				removals = append(removals, o.Name)
			}
		case metadataVersion(name) >= 0 && !s.catalog.traits().served && !logged[name] && o.Modified.Before(began):
			dead = append(dead, o.Name)
		}
	}
	return dead, removals
}

func (s *sweeper) deadData(removals []string, began time.Time) ([]string, error) {
	suspects := map[string]string{}
	for _, location := range removals {
		locations, err := readRemovals(s.store, location)
		if err != nil && !isRemnant(err) {
			return nil, err
		}
		for _, location := range locations {
			if s.table.inDataFolders(location) {
				suspects[path.Base(location)] = location
			}
		}
	}
	before, fenced := s.orphaned, s.fenced
	// Each commit writes its one file, after the snapshot before it.
	if s.table.stored.Name.Namespace == bookkeepingNamespace {
		before = began
		fenced = time.Now()
	}
	if !before.IsZero() {
		listed, err := s.listFolders(s.table.dataFolders()...)
		if err != nil {
			return nil, err
		}
		for _, o := range listed {
			if name := parseName(o.Name); name.table == s.table.dataTag() && o.Modified.Before(before) &&
				name.written.Before(fenced) {
				suspects[path.Base(o.Name)] = o.Name
			}
		}
	}
	return s.unnamed(suspects)
}

// unnamed returns the locations of those files, given by their names, that no needed manifest has.
func (s *sweeper) unnamed(files map[string]string) (locations []string, err error) {
	if len(files) == 0 {
		return nil, nil
	}
	for name, manifest := range s.needed {
		err := eachEntry(s.store, []ice.ManifestFile{manifest}, func(entry ice.ManifestEntry) error {
			delete(files, path.Base(entry.DataFile().FilePath()))
			return nil
		})
		if err != nil && (s.current[name] || !isRemnant(err)) {
			return nil, err
		}
	}
	for _, location := range files {
		locations = append(locations, location)
	}
	return locations, nil
}

// deletesFiles is false where the store lets nobody list or delete, and removes what no snapshot names by itself.
func (t *target) deletesFiles() bool { return !hostingOf(t.options.Catalog.REST).s3Tables }

func (t *target) listFolders(folders ...string) (all []objectstore.Object, err error) {
	for _, folder := range folders {
		listed, err := t.store.List(folder)
		if err != nil {
			return nil, err
		}
		all = append(all, listed...)
	}
	return all, nil
}

func (t *target) removeAll(ctx context.Context, locations []string) error {
	_, err := inParallel(locations, func(location string) (none struct{}, err error) {
		if err = ctx.Err(); err == nil {
			err = t.store.Remove(location)
		}
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		return none, err
	})
	return err
}
