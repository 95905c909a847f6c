package iceberg

import (
	"compress/gzip"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"

	ice "github.com/apache/iceberg-go"

	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/iceberg/internal/datafile"
	"github.com/varve-cdc/varve/targets/iceberg/internal/metadata"
	"github.com/varve-cdc/varve/targets/internal/tabledef"
)

const (
	// formatVersion is the latest format of what Varve adds to a table. Format 2 has times and UUIDs
	// as strings, and names in lower case. A table that uses none of those stays in the first.
	formatVersion = 2
	firstFormat   = 1

	dataFolder     = "/data"
	metadataFolder = "/metadata"
)

// Table properties. Unlike a snapshot's summary, they outlive expiry and other engines' commits.
const (
	propFormat   = "varve.format-version"
	propFlow     = "varve.flow"
	propEpoch    = "varve.epoch"
	propBatch    = "varve.batch"
	propPosition = "varve.position"
	propStamp    = "varve.stamp"
	propResume   = "varve.resume"
	propNote     = "varve.note"
	propKeys     = "varve.key-fields"
	propJSON     = "varve.json-fields"
	propNanos    = "varve.timestamp-ns-fields"
	propNanosTZ  = "varve.timestamptz-ns-fields"
	propTimes    = "varve.time-fields"
	propUUIDs    = "varve.uuid-fields"
	propNames    = "varve.field-names"
	propInterval = "varve.interval-fields"
	propRevision = "varve.revision"
	// propSnapshot holds the last snapshot that Varve made.
	propSnapshot = "varve.snapshot"
	// propFiles holds the fingerprint of the files of Varve's last snapshot.
	propFiles = "varve.files"
)

// tableState is one version of a table. It is never modified once it is shared.
type tableState struct {
	store storage
	meta  *metadata.Table

	// stored has an empty Location before the first commit.
	stored merge.Stored

	schema datafile.Schema
	epoch  int64

	// share is the one that reads and writes the table.
	share share.Share

	// fingerprint is the sum of the hashes of all data and delete files. It shows
	// whether another engine changed them, however much history has expired.
	fingerprint uint64

	// Updates that are in meta but not yet committed, and the version before them.
	pending []metadata.Update
	before  *metadata.Table
}

func (s *tableState) committed() *metadata.Table {
	if s.before != nil {
		return s.before
	}
	return s.meta
}

func (s *tableState) Stored() merge.Stored {
	stored := s.stored
	stored.Table = tabledef.Clone(stored.Table)
	return stored
}

func readMetadata(store storage, location string) (*metadata.Table, error) {
	f, err := store.Open(location)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var in io.Reader = f
	if strings.HasSuffix(location, ".gz.metadata.json") {
		if in, err = gzip.NewReader(f); err != nil {
			return nil, fmt.Errorf("%s: %w", location, err)
		}
	}
	text, err := io.ReadAll(in)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	meta, err := metadata.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	return meta, nil
}

// newTableState reads what Varve keeps in a table's metadata.
func newTableState(store storage, name record.Name, location string, meta *metadata.Table) (*tableState, error) {
	p := propertyReader{properties: meta.Properties()}
	if version := p.int(propFormat); version > formatVersion {
		return nil, fault.Errorf("table %s has format %d, and this Varve knows only format %d",
			name, version, formatVersion).
			Fix("upgrade Varve")
	}
	if meta.Version() != 2 && meta.Version() != 3 {
		return nil, fault.Errorf("table %s is of Iceberg format %d, and this Varve knows 2 and 3", name, meta.Version()).
			Fix("upgrade Varve")
	}
	s := &tableState{store: store, meta: meta, epoch: p.int(propEpoch), fingerprint: p.uint(propFiles)}
	s.stored = merge.Stored{
		Flow: p.properties[propFlow],
		Checkpoint: record.Checkpoint{
			Position: record.Position(p.uint(propPosition)),
			Stamp:    record.Stamp(p.int(propStamp)),
			Resume:   p.properties[propResume],
		},
		Note:     p.properties[propNote],
		Revision: p.properties[propRevision],
		Location: location,
	}
	roles := fieldRoles{
		keys: p.ids(propKeys), json: p.ids(propJSON), interval: p.ids(propInterval), names: p.names(propNames),
		spelled: map[record.Kind][]int{},
	}
	for kind, key := range spelledKinds() {
		roles.spelled[kind] = p.ids(key)
	}
	ownSnapshot := p.int(propSnapshot)
	err := p.err
	if err == nil {
		s.stored.Table, s.schema, err = describe(name, meta.CurrentSchema(), roles)
	}
	if err != nil {
		return nil, fault.Errorf("table %s: %w", name, err).
			Fix("undo that change with the engine that made it")
	}
	if current := meta.CurrentSnapshot(); location != "" && (current == nil || current.SnapshotID != ownSnapshot) {
		if err := s.noticeOutsideChange(); err != nil {
			return nil, fmt.Errorf("table %s: %w", name, err)
		}
	}
	return s, nil
}

func (s *tableState) noticeOutsideChange() error {
	var fingerprint uint64
	err := s.eachFile(func(entry ice.ManifestEntry) error {
		fingerprint += fileID(entryKey(entry.DataFile()))
		return nil
	})
	if fingerprint != s.fingerprint {
		s.fingerprint = fingerprint
		s.stored.Revision = fmt.Sprintf("%s%016x", outsideRevision, fingerprint) // No batch id has a colon.
	}
	return err
}

// propertyReader keeps the first failure. A property that is missing reads as zero.
type propertyReader struct {
	properties ice.Properties
	err        error
}

func (p *propertyReader) note(key string, err error) {
	if err != nil && p.err == nil {
		p.err = fmt.Errorf("the property %s was changed to %q", key, p.properties[key])
	}
}

func (p *propertyReader) int(key string) int64 {
	n, err := strconv.ParseInt(p.properties.Get(key, "0"), 10, 64)
	p.note(key, err)
	return n
}

func (p *propertyReader) uint(key string) uint64 {
	n, err := strconv.ParseUint(p.properties.Get(key, "0"), 10, 64)
	p.note(key, err)
	return n
}

func (p *propertyReader) ids(key string) []int {
	var ids []int
	for text := range strings.FieldsSeq(p.properties[key]) {
		id, err := strconv.Atoi(text)
		p.note(key, err)
		ids = append(ids, id)
	}
	return ids
}

func (p *propertyReader) names(key string) (names map[int]string) {
	if text := p.properties[key]; text != "" {
		p.note(key, json.Unmarshal([]byte(text), &names))
	}
	return names
}

func (roles fieldRoles) properties() ice.Properties {
	join := func(ids []int) string { return strings.Trim(fmt.Sprint(ids), "[]") }
	properties := ice.Properties{
		propKeys: join(roles.keys), propJSON: join(roles.json), propInterval: join(roles.interval), propNames: "",
	}
	for kind, key := range spelledKinds() {
		properties[key] = join(roles.spelled[kind])
	}
	if len(roles.names) > 0 {
		text, _ := json.Marshal(roles.names) // It has only strings.
		properties[propNames] = string(text)
	}
	if properties[propTimes]+properties[propUUIDs]+properties[propNames] != "" {
		properties[propFormat] = strconv.Itoa(formatVersion)
	}
	return properties
}

// draftTable returns an empty table that no catalog knows yet. Its folder has a
// random ending, so it is shared neither with a table whose name looks alike nor
// with one that had the name before.
func draftTable(files *fileSet, warehouse string, def merge.Table, f form) (*tableState, error) {
	fields, err := f.newFields(tabledef.AllColumns(def), 0, 2)
	if err != nil {
		return nil, err
	}
	f.rename(fields)
	folder := fmt.Sprintf("%s/%s/%s-%s",
		warehouse, slug(def.Name.Namespace), slug(def.Name.Table), strings.ToLower(rand.Text()[:10]))
	meta, err := metadata.New(folder, ice.NewSchema(0, fields...), ice.Properties{
		metadata.PropPreviousVersions: strconv.Itoa(keptSnapshots),
		propFormat:                    strconv.Itoa(firstFormat),
	})
	if err != nil {
		return nil, err
	}
	files.addTable(folder)
	draft := &tableState{store: files.store, meta: meta}
	return draft.with(def.Name, metadata.SetProperties(rolesOf(def, meta.CurrentSchema()).properties()))
}

// evolve returns the table with the columns that def appends, renames or widens, not yet committed.
func (s *tableState) evolve(def merge.Table, f form) (*tableState, error) {
	if err := tabledef.CheckEvolution(s.stored.Table, def); err != nil {
		return nil, err
	}
	if tabledef.Same(s.stored.Table, def) {
		return s, nil
	}
	added, err := f.newFields(def.Columns[len(s.stored.Columns):], s.meta.LastColumnID(), s.meta.Version())
	if err != nil {
		return nil, err
	}
	current := s.meta.CurrentSchema()
	var fields []ice.NestedField
	for _, stored := range s.schema.Fields() {
		field, _ := current.FindFieldByID(stored.ID)
		fields = append(fields, field)
	}
	fields = slices.Insert(fields, len(s.schema.Data), added...)
	if err := s.replaceConverted(fields, added, def, f); err != nil {
		return nil, err
	}
	for i, c := range tabledef.AllColumns(def) {
		fields[i].Name = c.Name
		if fields[i].Type, err = retype(fields[i].Type, c.Type); err != nil {
			return nil, fmt.Errorf("column %q: %w", c.Name, err)
		}
	}
	f.keptBy(s).rename(fields)
	return s.withFields(def, fields)
}

// withFields returns the table with these fields for the columns of def, not yet committed.
func (s *tableState) withFields(def merge.Table, fields []ice.NestedField) (*tableState, error) {
	properties := rolesOf(def, ice.NewSchema(0, fields...)).properties()
	return s.with(def.Name, append(s.meta.UseSchema(fields...), metadata.SetProperties(properties))...)
}

// with applies updates in memory. The result keeps the location that its commit will replace.
func (s *tableState) with(name record.Name, updates ...metadata.Update) (*tableState, error) {
	meta, err := s.meta.With(updates...)
	if err != nil {
		return nil, err
	}
	next, err := newTableState(s.store, name, s.stored.Location, meta)
	if err != nil {
		return nil, err
	}
	next.pending = slices.Concat(s.pending, updates)
	next.before = s.committed()
	return next, nil
}

// slug makes a name safe in a path and a URL, on any file system.
func slug(name string) string {
	safe := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToLower(name))
	return safe[:min(len(safe), 48)]
}
