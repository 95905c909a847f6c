package iceberg

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	ice "github.com/apache/iceberg-go"

	"github.com/varve-cdc/varve/targets/iceberg/internal/metadata"
)

// checkPurgeable refuses a table whose earlier files somebody has asked to keep.
func checkPurgeable(s *tableState) error {
	if !s.meta.Properties().GetBool("gc.enabled", true) {
		return errors.New("it has gc.enabled=false, so its old files may not be deleted\n  fix: unset that property, and run the command again")
	}
	for name := range s.meta.Refs() {
		if name != metadata.MainBranch {
			return fmt.Errorf("its tag or branch %q keeps an old snapshot\n  fix: drop that with the engine that made it, and run the command again", name)
		}
	}
	return nil
}

// purge leaves a table with one snapshot, and its folder with only the files of that. The
// snapshot is a new, empty one, since that of an erasure lists the bounds of what it removed.
//
// The folder is listed before the commit. Once that has succeeded, no listed file can be a
// later writer's, whose Acquire would have moved the table.
func (t *target) purge(ctx context.Context, s *tableState, properties ice.Properties) (*tableState, error) {
	var listed []string
	for _, folder := range []string{dataFolder, metadataFolder} { // manifests go last, as in a sweep
		objects, err := t.store.list(s.folder(folder))
		if err != nil {
			return nil, err
		}
		for _, o := range objects {
			listed = append(listed, o.Name)
		}
	}
	files := t.newFileSet()
	c, err := s.stage(files, edit{expiresAll: true, properties: properties})
	if err != nil {
		files.discard()
		return nil, err
	}
	if err := t.publish(ctx, files, c); err != nil {
		return nil, err
	}
	needed, err := c.next.currentFiles()
	if err != nil {
		return nil, err
	}
	var dead []string
	for _, location := range listed {
		if name := path.Base(location); !needed[name] && !strings.HasSuffix(name, ".metadata.json") && name != "version-hint.text" { // those hold no values
			dead = append(dead, location)
		}
	}
	return c.next, t.removeAll(ctx, dead)
}

// currentFiles returns the names of the files that the current snapshot leads to.
func (s *tableState) currentFiles() (map[string]bool, error) {
	snapshot := s.meta.CurrentSnapshot()
	names := map[string]bool{path.Base(snapshot.ManifestList): true}
	manifests, err := readManifestList(s.store, snapshot)
	if err != nil {
		return nil, err
	}
	for _, m := range manifests {
		names[path.Base(m.FilePath())] = true
	}
	return names, eachEntry(s.store, manifests, func(entry ice.ManifestEntry) error {
		names[path.Base(entry.DataFile().FilePath())] = true
		return nil
	})
}
