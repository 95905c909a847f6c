package iceberg

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/puffin"
	"github.com/google/uuid"

	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/iceberg/internal/datafile"
	"github.com/varve-cdc/varve/targets/iceberg/internal/manifests"
	"github.com/varve-cdc/varve/targets/iceberg/internal/metadata"
)

// This file writes again those files of a table that name other files.

// referencedDataFile is the property in which a deletion vector names its data file.
const referencedDataFile = "referenced-data-file"

// replacement is a file that was written in the place of another.
type replacement struct {
	location string
	size     int64

	// These describe position deletes: their number, and the bounds on their paths.
	rows        int64
	first, last string

	// offsets has the new offset of each deletion vector, by its old one.
	offsets map[int64]int64
}

// replaceFiles writes all but the metadata file.
func (m *tableMove) replaceFiles(ctx context.Context, files *fileSet) error {
	byRole := func(a, b string) int { return cmp.Compare(m.needed[a].role, m.needed[b].role) }
	for _, location := range slices.SortedFunc(maps.Keys(m.needed), byRole) {
		if m.needed[location].role == roleData {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := m.replace(ctx, files, location); err != nil {
			return fmt.Errorf("table %s: relocating %s: %w", m.name, path.Base(location), err)
		}
	}
	return nil
}

// stage returns the change that makes the new files the table's. It reads them, so they must have been synced.
func (m *tableMove) stage(files *fileSet) (*change, error) {
	meta, err := m.relocatedMetadata(files.store)
	if err != nil {
		return nil, fmt.Errorf("table %s: %w", m.name, err)
	}
	c := &change{name: m.name, from: m.table.stored.Location}
	c.to, err = writeMetadata(files, meta, m.newestMetadataFile())
	if err != nil {
		return nil, err
	}
	c.next, err = newTableState(files.store, m.name, c.to, meta)
	return c, err
}

func (m *tableMove) replace(ctx context.Context, files *fileSet, location string) error {
	r := replacement{location: m.newName(location)}
	size, err := files.write(r.location, func(out io.Writer) error {
		if m.needed[location].role == rolePositionDeletes {
			return m.copyPositionDeletes(ctx, out, location, &r)
		}
		in, err := m.table.store.Open(location)
		if err != nil {
			return err
		}
		defer in.Close()
		switch m.needed[location].role {
		case roleVectors:
			return m.copyVectors(out, in, &r)
		case roleManifest:
			return manifests.Rewrite(out, in, m.changeManifestEntry)
		default:
			return manifests.Rewrite(out, in, m.changeListEntry)
		}
	})
	r.size = size
	m.replaced[location] = r
	return err
}

// newName keeps what a file's name says: whether Varve wrote it, for which share, and in which snapshot.
func (m *tableMove) newName(location string) string {
	name := path.Base(location)
	folder := objectstore.FolderOf(m.moved(location)) + "/"
	if table, _, kind := splitMetadataName(location); table != "" {
		prefix := table + "-" + kind
		at := strings.Index(name, prefix) + len(prefix)
		random := uuid.NewString()[len(prefix):]
		return folder + name[:at] + random + name[at+len(random):]
	}
	id := uuid.Must(uuid.NewV7())
	if own := parseName(location); own.table != "" {
		return fmt.Sprintf("%s%s%s-%x-%s%s", folder, ownPrefix, own.table, id[:], own.kind, path.Ext(name))
	}
	return folder + "relocated-" + id.String() + path.Ext(name)
}

// moved returns the location of a file in the new place, whether or not it is there.
func (m *tableMove) moved(location string) string {
	here, _ := m.folder.in(m.warehouse, location)
	return here
}

func (m *tableMove) copyPositionDeletes(ctx context.Context, out io.Writer, location string, r *replacement) error {
	positions := map[string]*roaring64.Bitmap{}
	file := &liveFile{location: location, content: ice.EntryContentPosDeletes, rows: m.needed[location].rows}
	err := m.table.readDelete(ctx, file, func(dataFile string) *roaring64.Bitmap {
		dataFile = m.moved(dataFile)
		if positions[dataFile] == nil {
			positions[dataFile] = roaring64.New()
		}
		return positions[dataFile]
	})
	if err != nil {
		return err
	}
	w, err := datafile.NewWriter(out, datafile.Deletes())
	if err != nil {
		return err
	}
	var rows datafile.Rows
	for _, dataFile := range slices.Sorted(maps.Keys(positions)) {
		r.first = cmp.Or(r.first, dataFile)
		r.last = dataFile
		row := record.NewRow(record.StringValue(dataFile))
		prefix := len(row)
		for each := positions[dataFile].Iterator(); each.HasNext(); {
			if int64(rows.Size()) >= defaultSizes().chunk {
				if err := w.Write(&rows); err != nil {
					return err
				}
				rows.Reset()
			}
			row = row[:prefix].AppendInt(int64(each.Next()))
			rows.Append(merge.Version{Row: row})
		}
	}
	if err := w.Write(&rows); err != nil {
		return err
	}
	summary, err := w.Close()
	r.rows = summary.Rows
	return err
}

func (m *tableMove) copyVectors(out io.Writer, in objectstore.Reader, r *replacement) error {
	reader, err := puffin.NewReader(in)
	if err != nil {
		return err
	}
	w, err := puffin.NewWriter(out)
	if err != nil {
		return err
	}
	r.offsets = map[int64]int64{}
	for _, blob := range reader.Blobs() {
		data, err := reader.ReadBlobByMetadata(blob)
		if err != nil {
			return err
		}
		properties := maps.Clone(blob.Properties)
		if dataFile, named := properties[referencedDataFile]; named {
			properties[referencedDataFile] = m.moved(dataFile)
		}
		written, err := w.AddBlob(puffin.BlobMetadataInput{
			Type: blob.Type, SnapshotID: blob.SnapshotID, SequenceNumber: blob.SequenceNumber, Fields: blob.Fields,
			Properties: properties,
		}, data)
		if err != nil {
			return err
		}
		r.offsets[blob.Offset] = written.Offset
	}
	return w.Finish()
}

// changeManifestEntry also gets the entries of removed files, which may be gone.
func (m *tableMove) changeManifestEntry(entry manifests.Record) error {
	file, _ := entry["data_file"].(manifests.Record)
	location, named := file["file_path"].(string)
	if !named {
		return fmt.Errorf("%w: an entry names no file", errUnreadable)
	}
	if dataFile, named := file["referenced_data_file"].(string); named {
		file["referenced_data_file"] = m.moved(dataFile)
	}
	r, replaced := m.replaced[location]
	if !replaced {
		file["file_path"] = m.moved(location)
		changePathBound(file["lower_bounds"], m.moved)
		changePathBound(file["upper_bounds"], m.moved)
		return nil
	}
	file["file_path"] = r.location
	file["file_size_in_bytes"] = r.size
	if offset, isVector := file["content_offset"].(int64); isVector {
		file["content_offset"] = r.offsets[offset]
		return nil
	}
	file["record_count"] = r.rows
	file["column_sizes"] = nil
	file["split_offsets"] = nil
	changePathBound(file["lower_bounds"], func(string) string { return r.first })
	changePathBound(file["upper_bounds"], func(string) string { return r.last })
	return nil
}

// changePathBound changes, among the bounds of a file, that on the paths in position deletes.
func changePathBound(bounds any, change func(string) string) {
	pathField := int32(datafile.Deletes().Data[0].ID)
	list, _ := bounds.([]any)
	for _, item := range list {
		bound, _ := item.(manifests.Record)
		if value, isSet := bound["value"].([]byte); isSet && bound["key"] == pathField {
			bound["value"] = []byte(change(string(value)))
		}
	}
}

func (m *tableMove) changeListEntry(entry manifests.Record) error {
	location, _ := entry["manifest_path"].(string)
	r, replaced := m.replaced[location]
	if !replaced {
		return fmt.Errorf("%w: an entry names no manifest", errUnreadable)
	}
	entry["manifest_path"] = r.location
	entry["manifest_length"] = r.size
	return nil
}

func (m *tableMove) relocatedMetadata(store storage) (*metadata.Table, error) {
	meta, err := m.table.meta.With(metadata.RemoveSnapshots(m.expired...))
	if err != nil {
		return nil, err
	}
	meta, err = meta.Relocated(m.warehouse+m.folder.name, func(location string) string {
		if r, replaced := m.replaced[location]; replaced {
			return r.location
		}
		statistics, _ := m.find(location) // An engine can work them out again.
		return statistics
	})
	if err != nil {
		return nil, err
	}
	properties, err := m.fileProperties(&tableState{store: store, meta: meta})
	if err != nil {
		return nil, err
	}
	var outside []string
	for _, key := range []string{
		propDataPath, "write.metadata.path", "write.object-storage.path", "write.folder-storage.path",
	} {
		if folder, inFolder := m.folder.in(m.warehouse, meta.Properties()[key]); inFolder {
			properties[key] = folder
		} else {
			outside = append(outside, key)
		}
	}
	return meta.Next("", metadata.SetProperties(properties), metadata.RemoveProperties(outside...))
}

// fileProperties returns the fingerprint and the revision of the relocated table. The revision stays, unless another
// engine wrote some data file: the numbers of its rows come from its location, so an index must be rebuilt.
func (m *tableMove) fileProperties(relocated *tableState) (ice.Properties, error) {
	var fingerprint uint64
	renumbered := false
	err := relocated.eachFile(func(entry ice.ManifestEntry) error {
		file := entry.DataFile()
		fingerprint += fileID(entryKey(file))
		if file.ContentType() == ice.EntryContentData && len(parseName(file.FilePath()).numbers) == 0 {
			renumbered = true
		}
		return nil
	})
	properties := ice.Properties{propFiles: strconv.FormatUint(fingerprint, 10), propRevision: m.table.stored.Revision}
	if renumbered {
		properties[propRevision] = fmt.Sprintf("%s%016x", outsideRevision, fingerprint)
	}
	return properties, err
}

// newestMetadataFile may be later than the table's own, in a copy that was made while a flow ran. Some readers take
// the file with the highest number.
func (m *tableMove) newestMetadataFile() string {
	return slices.MaxFunc(slices.Collect(maps.Keys(m.sizes)), func(a, b string) int {
		return cmp.Compare(metadataVersion(a), metadataVersion(b))
	})
}

// superseded returns the files that are of no use once the table is relocated. Those of later commits than the
// catalog knew are left to upkeep, as after a crash.
func (m *tableMove) superseded() (locations []string) {
	if !collectsGarbage(m.table.meta) {
		return nil
	}
	dead := map[string]bool{}
	for location := range m.replaced {
		dead[m.moved(location)] = true
	}
	for location := range m.sizes {
		sequence, kind := m.table.parseMetadataName(location)
		version := metadataVersion(location)
		if kind != "" && sequence <= m.table.meta.LastSequenceNumber() ||
			version >= 0 && version <= metadataVersion(m.table.stored.Location) {
			dead[location] = true
		}
	}
	return slices.Collect(maps.Keys(dead))
}
