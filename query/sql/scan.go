package sql

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/query"
	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/query/sql/internal/workspace"
	"github.com/varve-cdc/varve/record"
)

// downloadsAtOnce is for one query.
const downloadsAtOnce = 8

// scanner writes the SELECTs that stand for a query's tables, and holds what they read until it is released.
type scanner struct {
	db    driver.Database
	hold  *workspace.Hold
	spill int64

	releaseMasks []func()
}

func (s *scanner) release() {
	for _, release := range s.releaseMasks {
		release()
	}
	s.releaseMasks = nil
	s.hold.Release()
}

// scan returns a SELECT of the rows of a reading.
func (s *scanner) scan(ctx context.Context, t *target, r *query.Reading) (string, error) {
	files, err := t.filesOf(r.Snapshot)
	if err != nil {
		return "", err
	}
	if files == nil || slices.ContainsFunc(files.Fields(), losesNanos) {
		return s.spool(r.Columns, func(yield func(record.Row) error) error { return r.Each(ctx, yield) })
	}
	selected, err := files.Select(ctx, r.Filter)
	var paths []string
	if err == nil {
		paths, err = s.holdFiles(ctx, t, r.Name, files, selected)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fault.Transient(fault.Errorf("table %s: %w", r.Name, err).
			Fix("if the table has just been rewritten, try again; else restore the file"))
	case err != nil:
		return "", err
	case len(selected) == 0:
		return noRows(r.Columns), nil
	}
	return s.scanFiles(r, files.Fields(), selected, paths), nil
}

// holdFiles returns the paths by which DuckDB reads some files. Those outside a local warehouse are copied.
func (s *scanner) holdFiles(
	ctx context.Context, t *target, name record.Name, files merge.Files, selected []merge.DataFile,
) (_ []string, err error) {
	paths := make([]string, len(selected))
	realFolders := map[string]string{}
	copying, ctx := errgroup.WithContext(ctx)
	copying.SetLimit(downloadsAtOnce)
	for i, file := range selected {
		if t.folder != "" && objectstore.IsLocal(file.Location) {
			path := objectstore.PathOf(file.Location)
			folder := filepath.Dir(path)
			if realFolders[folder] == "" {
				realFolders[folder] = realPath(folder)
			}
			if strings.HasPrefix(realFolders[folder], t.folder+"/") {
				if paths[i], err = s.hold.Local(path); err != nil {
					break
				}
				continue
			}
		}
		copying.Go(func() (err error) {
			paths[i], err = s.hold.Copy(ctx, workspace.Remote{Table: t.cacheKey(name), Location: file.Location, Open: files.Open})
			return err
		})
	}
	return paths, errors.Join(err, copying.Wait())
}

// fileGroup is the files of a table whose rows need the same tests.
type fileGroup struct {
	fileTests
	paths   []string
	deleted [][]uint64
	rows    int64

	testsStart bool
}

// fileTests are what sets groups apart. The test of a version's end costs most, and most files need none.
type fileTests struct {
	end        string
	hasDeletes bool
}

// scanFiles returns a scan for each group of files.
func (s *scanner) scanFiles(r *query.Reading, fields []merge.FileField, files []merge.DataFile, paths []string) string {
	var groups []*fileGroup
	for i, file := range files {
		tests := fileTests{end: endTest(r, fields, file), hasDeletes: file.Deleted != nil}
		at := slices.IndexFunc(groups, func(g *fileGroup) bool { return g.fileTests == tests })
		if at < 0 {
			at = len(groups)
			groups = append(groups, &fileGroup{fileTests: tests})
		}
		g := groups[at]
		g.paths = append(g.paths, paths[i])
		g.deleted = append(g.deleted, file.Deleted)
		g.rows += file.Rows
		g.testsStart = g.testsStart || r.Filter.AsOf != nil && !file.AllStarted
	}
	scans := make([]string, len(groups))
	for i, g := range groups {
		scans[i] = s.scanGroup(r, fields, g)
	}
	return strings.Join(scans, " UNION ALL ")
}

// endTest returns the condition on the end of a file's versions, or "" if they all pass. That is a table's last field.
func endTest(r *query.Reading, fields []merge.FileField, file merge.DataFile) string {
	if r.Sequence == nil || file.NoneEnded {
		return ""
	}
	last := len(fields) - 1
	switch end := valueOf(last, fields[last], *r.Sequence); {
	case r.Filter.Current:
		return end + " IS NULL"
	case r.Filter.AsOf == nil:
		return ""
	case file.NoneOpen:
		return end + " > " + Literal(*r.Sequence, r.Filter.AsOf)
	default:
		return fmt.Sprintf("(%s IS NULL OR %[1]s > %s)", end, Literal(*r.Sequence, r.Filter.AsOf))
	}
}

// assumedSelectivity is how many times fewer rows DuckDB's planner expects after a test that it knows nothing of.
const assumedSelectivity = 5

// scanGroup finds columns by their field ids, since the files have the names and types of when they were written.
func (s *scanner) scanGroup(r *query.Reading, fields []merge.FileField, g *fileGroup) string {
	var schema, conditions []string
	for place, field := range fields {
		schema = append(schema,
			fmt.Sprintf("%d: {name: '%s', type: '%s', default_value: NULL}", field.ID, storedName(place), TypeName(field.Type)))
	}
	if g.testsStart {
		start := len(fields) - 2
		conditions = append(conditions, valueOf(start, fields[start], *r.Sequence)+" <= "+Literal(*r.Sequence, r.Filter.AsOf))
	}
	if g.end != "" {
		conditions = append(conditions, g.end)
	}
	rows := g.rows
	if g.hasDeletes {
		mask, release := s.db.Mask(g.deleted)
		s.releaseMasks = append(s.releaseMasks, release)
		conditions = append(conditions, fmt.Sprintf("%s(%d, file_index, file_row_number)", driver.IsLive, mask))
		rows *= assumedSelectivity // They are counted without the deleted ones already.
	}
	scan := fmt.Sprintf("SELECT %s FROM read_parquet(%s, schema = MAP {%s}, explicit_cardinality = %d, hive_partitioning = false)",
		selectList(r.Columns, func(i int) string { return valueOf(r.Places[i], fields[r.Places[i]], r.Columns[i].Type) }),
		lex.QuoteList(g.paths), strings.Join(schema, ", "), rows)
	if conditions != nil {
		scan += " WHERE " + strings.Join(conditions, " AND ")
	}
	return scan
}

func storedName(place int) string { return fmt.Sprint("c", place) }

// valueOf returns an expression for a stored field as its column's type.
func valueOf(place int, field merge.FileField, t record.Type) string {
	value := storedName(place)
	if !field.Finite {
		value = withInfinities(value, t)
	}
	if !field.Type.Equal(t) {
		value = fmt.Sprintf("CAST(%s AS %s)", value, TypeName(t))
	}
	return value
}

// withInfinities turns the far dates that stand for infinity into DuckDB's own.
func withInfinities(value string, t record.Type) string {
	var most, least string
	switch t.Kind {
	case record.Array:
		if element := withInfinities("e", *t.Element); element != "e" {
			return fmt.Sprintf("list_transform(%s, lambda e: %s)", value, element)
		}
		return value
	case record.Date:
		most = fmt.Sprintf("make_date(%d)", record.InfiniteDate)
		least = fmt.Sprintf("make_date(%d)", record.NegativeInfiniteDate)
	case record.Timestamp, record.TimestampTZ:
		most = fmt.Sprintf("make_%s(%d)", t, record.InfiniteTimestamp)
		least = fmt.Sprintf("make_%s(%d)", t, record.NegativeInfiniteTimestamp)
	default:
		return value
	}
	return fmt.Sprintf("CASE %s WHEN %s THEN %s 'infinity' WHEN %s THEN %[3]s '-infinity' ELSE %[1]s END", value, most, t, least)
}

func selectList(columns []record.Column, valueOf func(i int) string) string {
	items := make([]string, len(columns))
	for i, column := range DistinctNames(columns) {
		items[i] = valueOf(i) + " AS " + lex.QuoteName(column.Name)
	}
	return strings.Join(items, ", ")
}

// withReplaced returns a scan in which some columns have other values. Each is given as `value AS name`.
func withReplaced(scan string, replaced []string) string {
	if replaced == nil {
		return scan
	}
	return fmt.Sprintf("SELECT * REPLACE (%s) FROM (%s)", strings.Join(replaced, ", "), scan)
}

// noRows returns a SELECT that has only columns.
func noRows(columns []record.Column) string {
	return "SELECT " + selectList(columns, func(i int) string { return Literal(columns[i].Type, nil) }) + " WHERE false"
}
