package iceberg

import (
	"context"
	"fmt"
	"io"
	"math/bits"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	ice "github.com/apache/iceberg-go"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/iceberg/internal/datafile"
)

// Folder implements merge.FileTarget.
func (t *target) Folder() string { return t.path }

// listing is a merge.Files. It reads a delete file when a query first needs it.
type listing struct {
	table *tableState
	*inventory

	// stats are by location.
	stats map[string]func(datafile.Field) datafile.Stats

	fields []merge.FileField

	mu sync.Mutex

	// decoded has the positions in each delete file that has been read, by its key.
	decoded map[string]positionsByFile

	// resolved has the data files to which all their deletes have been applied.
	resolved map[*liveFile]merge.DataFile
}

// positionsByFile is keyed by the location of a data file. It is never modified once it is shared.
type positionsByFile map[string]*roaring64.Bitmap

// Files implements merge.FileSnapshot.
func (s *tableState) Files(earlier merge.Files) (merge.Files, error) {
	l := &listing{
		table: s, stats: map[string]func(datafile.Field) datafile.Stats{},
		decoded: map[string]positionsByFile{}, resolved: map[*liveFile]merge.DataFile{},
	}
	var err error
	l.inventory, err = s.readInventory(func(file ice.DataFile) bool {
		l.stats[file.FilePath()] = manifestStats(file)
		return true
	})
	if err != nil {
		return nil, fmt.Errorf("table %s: %w", s.stored.Name, err)
	}
	for _, field := range s.schema.Fields() {
		l.fields = append(l.fields, merge.FileField{ID: field.ID, Type: field.Type, Finite: l.isFinite(field)})
	}
	if before, ok := earlier.(*listing); ok {
		l.inherit(before)
	}
	return l, nil
}

func (l *listing) inherit(before *listing) {
	before.mu.Lock()
	defer before.mu.Unlock()
	for _, d := range l.deletes {
		if positions, ok := before.decoded[d.key]; ok {
			l.decoded[d.key] = positions
		}
	}
}

func (l *listing) isFinite(field datafile.Field) bool {
	least, most := record.NegativeInfiniteTimestamp, record.InfiniteTimestamp
	switch datafile.Leaf(field.Type).Kind {
	case record.Timestamp, record.TimestampTZ:
	case record.Date:
		least, most = record.NegativeInfiniteDate, record.InfiniteDate
	default:
		return true
	}
	for _, statsOf := range l.stats {
		stats := statsOf(field)
		bounded := stats.Min != nil && stats.Max != nil && stats.Min.Int() > least && stats.Max.Int() < most
		if !bounded && (stats.Nulls != stats.Rows || field.Type.Kind == record.Array) {
			return false
		}
	}
	return true
}

func (l *listing) Fields() []merge.FileField { return l.fields }

func (l *listing) Locations() (locations []string) {
	for _, f := range l.data {
		locations = append(locations, f.location)
	}
	return locations
}

func (l *listing) Open(location string) (io.ReadCloser, error) { return l.table.store.Open(location) }

func (l *listing) Select(ctx context.Context, filter merge.Filter) ([]merge.DataFile, error) {
	if spelling := l.table.spelling(); spelling != nil {
		filter = spelling.filter(filter)
	}
	selection := newSelection(l.table.schema, filter)
	l.mu.Lock()
	defer l.mu.Unlock()
	var selected, unresolved []*liveFile
	for _, f := range l.data {
		if !selection.mayMatch(l.stats[f.location]) {
			continue
		}
		selected = append(selected, f)
		if _, ok := l.resolved[f]; !ok {
			unresolved = append(unresolved, f)
		}
	}
	if err := l.resolve(ctx, unresolved); err != nil {
		return nil, err
	}
	var files []merge.DataFile
	for _, f := range selected {
		if file := l.resolved[f]; file.Rows > 0 {
			files = append(files, withBounds(file, selection, l.stats[f.location]))
		}
	}
	return files, nil
}

// withBounds adds what a file's statistics show of its versions at the instant of a selection.
func withBounds(file merge.DataFile, s *selection, statsOf func(datafile.Field) datafile.Stats) merge.DataFile {
	if !s.current && s.asOf == nil {
		return file
	}
	t := s.start.Type
	start, end := statsOf(s.start), statsOf(s.end)
	file.NoneOpen = end.Nulls == 0
	file.NoneEnded = end.Nulls == end.Rows
	if s.asOf != nil {
		file.AllStarted = start.Nulls == 0 && start.Max != nil && t.Compare(start.Max, s.asOf) <= 0
		file.NoneEnded = file.NoneEnded || end.Min != nil && t.Compare(end.Min, s.asOf) > 0
	}
	return file
}

// resolve works out which rows of some data files are deleted.
func (l *listing) resolve(ctx context.Context, data []*liveFile) error {
	if len(data) == 0 {
		return nil
	}
	if err := l.decode(ctx, slices.SortedFunc(slices.Values(data), byLocation)); err != nil {
		return err
	}
	positions := make([]uint64, 4096)
	for _, f := range data {
		file := merge.DataFile{Location: f.location, Rows: f.rows}
		for _, d := range l.deletes {
			deleted := l.decoded[d.key][f.location]
			if deleted == nil || f.sequence > d.sequence {
				continue
			}
			if file.Deleted == nil {
				file.Deleted = make([]uint64, (f.rows+63)/64)
			}
			for many := deleted.ManyIterator(); ; {
				n := many.NextMany(positions)
				if n == 0 {
					break
				}
				setBits(file.Deleted, positions[:n], uint64(f.rows))
			}
		}
		for _, word := range file.Deleted {
			file.Rows -= int64(bits.OnesCount64(word))
		}
		l.resolved[f] = file
	}
	return nil
}

func setBits(words, positions []uint64, rows uint64) {
	for _, position := range positions {
		if position < rows {
			words[position/64] |= 1 << (position % 64)
		}
	}
}

// decode reads the deletes that may concern some data files, which are sorted by location.
func (l *listing) decode(ctx context.Context, data []*liveFile) error {
	unread := slices.DeleteFunc(slices.Clone(l.deletes), func(d *liveFile) bool {
		first, _ := findFile(data, d.from)
		return l.decoded[d.key] != nil || first == len(data) || d.to != "" && data[first].location > d.to
	})
	var adding sync.Mutex
	return each(unread, func(d *liveFile) error {
		found := positionsByFile{}
		err := l.table.readDelete(ctx, d, func(location string) *roaring64.Bitmap {
			if found[location] == nil {
				found[location] = roaring64.New()
			}
			return found[location]
		})
		if err == nil {
			adding.Lock()
			defer adding.Unlock()
			l.decoded[d.key] = found
		}
		return err
	})
}
