package iceberg

import (
	"errors"
	"regexp"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/record"
)

// Where a table is at home.
//
// Iceberg names files by absolute locations. So the catalog of a warehouse that was copied leads to the original: a
// reader would see rows that the copy lacks, and a writer would commit and delete there. Every table is therefore
// held against the warehouse before its metadata file is opened, by the location of that file alone.
//
// The catalog inside a warehouse belongs to it, so any table of Varve's that lies elsewhere is refused. Another
// catalog may serve several warehouses, and `warehouse` only says where new tables go. There a table that lies
// elsewhere is refused if the warehouse has a folder of its name, which is random, or of the progress table's.
// A REST catalog says by itself where its tables are.

// ErrMoved is wrapped by the error of a warehouse that has yet to be relocated.
var ErrMoved = errors.New("was moved or copied")

// tableFolder is a folder that draftTable has named.
type tableFolder struct {
	// warehouse is the location of the one that the table was made in, or last relocated to.
	warehouse string

	// name is the rest of its location, as in /public/users-abcdefghij.
	name string
}

var ownMetadataFile = regexp.MustCompile(`^(.*)(/[a-z0-9_]+/[a-z0-9_]+-[a-z2-7]{10})/metadata/[^/]+$`)

// tableFolderOf returns the folder of a metadata file, or false if Varve did not name it.
func tableFolderOf(metadataFile string) (tableFolder, bool) {
	groups := ownMetadataFile.FindStringSubmatch(metadataFile)
	if groups == nil {
		return tableFolder{}, false
	}
	return tableFolder{warehouse: groups[1], name: groups[2]}, true
}

// in returns where a file of the folder is in some warehouse, or false for a file that lies outside the folder.
// It goes by the folder's name, since engines spell what comes before that in several ways.
func (f tableFolder) in(warehouse, location string) (string, bool) {
	at := strings.LastIndex(location+"/", f.name+"/")
	if at < 0 {
		return location, false
	}
	return warehouse + location[at:], true
}

// checkHome refuses a table whose metadata file is that of a warehouse of which this one is a copy.
func (t *target) checkHome(name record.Name, metadataFile string) error {
	folder, own := tableFolderOf(metadataFile)
	if !own {
		return nil
	}
	displaced, err := t.isDisplaced(folder)
	if !displaced {
		return err
	}
	return fault.Errorf("the warehouse at %s %w: its table %s still names the files at %s",
		shown(t.location), ErrMoved, name, shown(folder.warehouse)).
		Fix("run `varve relocate` to make it usable where it is; or set `warehouse` to where it was")
}

// isDisplaced reports whether a table's folder is in another warehouse, and belongs in this one.
func (t *target) isDisplaced(folder tableFolder) (bool, error) {
	if t.catalog.traits().served || objectstore.SameFolder(folder.warehouse, t.location) {
		return false, nil
	}
	if t.holdsCatalog() {
		return true, nil
	}
	if displaced, known := t.displaced.get(folder); known {
		return displaced, nil
	}
	displaced, err := t.holdsCopyOf(folder)
	if err == nil {
		t.displaced.set(folder, displaced)
	}
	return displaced, err
}

// holdsCopyOf reports whether the warehouse has some of a table's folder, or of the progress table beside that.
func (t *target) holdsCopyOf(folder tableFolder) (bool, error) {
	copies := []string{t.location + folder.name + metadataFolder}
	v, err := t.catalog.find(t.life, progressTable().Name)
	if err != nil {
		return false, err
	}
	if progress, own := tableFolderOf(v.location); own && progress != folder && progress.warehouse == folder.warehouse {
		copies = append(copies, t.location+progress.name+metadataFolder)
	}
	files, err := t.listFolders(copies...)
	return len(files) > 0, err
}

// mayBeOwn reports whether a metadata file is worth reading, to see if its table is Varve's.
func (t *target) mayBeOwn(metadataFile string) bool {
	if !t.holdsCatalog() {
		return ownFolder.MatchString(metadataFile) && objectstore.IsReachable(metadataFile)
	}
	for folder := metadataFile; objectstore.IsLocal(folder); folder = objectstore.FolderOf(folder) {
		if objectstore.SameFolder(folder, t.location) {
			return true
		}
	}
	return false
}

// isFormerHome reports whether a file is named by where the table was before it was relocated.
func (s *tableState) isFormerHome(location string) bool {
	folder, own := tableFolderOf(s.stored.Location)
	if !own {
		return false
	}
	here, inFolder := folder.in(folder.warehouse, location)
	return inFolder && !objectstore.SameFolder(objectstore.FolderOf(location), objectstore.FolderOf(here))
}

// shown returns a location as a person writes it.
func shown(location string) string { return strings.TrimPrefix(location, "file://") }
