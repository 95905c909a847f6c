package sql

import (
	"context"
	"maps"
	"slices"

	"github.com/varve-cdc/varve/query"
	"github.com/varve-cdc/varve/query/sql/internal/pgcatalog"
	"github.com/varve-cdc/varve/record"
)

func (b *binder) selectOfCatalog(ctx context.Context, name record.Name) (string, error) {
	columns := pgcatalog.Columns(name)
	if b.scanner == nil || pgcatalog.IsEmpty(name) {
		return noRows(columns), nil
	}
	catalog, err := b.pgCatalog(ctx)
	if err != nil {
		return "", err
	}
	return b.scanner.spool(columns, eachOf(catalog.Rows(name)))
}

// pgCatalog describes the session's tables, with the columns that they had at its instant.
func (b *binder) pgCatalog(ctx context.Context) (*pgcatalog.Catalog, error) {
	if b.catalog != nil {
		return b.catalog, nil
	}
	s := b.session
	catalog := &pgcatalog.Catalog{
		Database: s.database(), Databases: s.service.targetNames(), User: s.options.User, Settings: s.allSettings(),
	}
	var earlier []record.Name // in the targets that are searched first
	for _, t := range s.visibleTargets() {
		names, err := b.connections.tables(ctx, t)
		if err != nil {
			return nil, err
		}
		own := slices.DeleteFunc(slices.Clone(names), func(name record.Name) bool { return slices.Contains(earlier, name) })
		commit, err := b.connections.pin(ctx, t, own)
		if err != nil {
			t.forgetNames()
			return nil, err
		}
		for _, name := range own {
			found := pick(names, []string{name.Table}, s.settings.searchPath())
			isVisible := len(found) == 1 && found[0].name == name && pick(earlier, []string{name.Table}, nil) == nil
			tables, err := b.describeTable(commit.Views[name], isVisible)
			if err != nil {
				return nil, err
			}
			catalog.Tables = append(catalog.Tables, tables...)
		}
		earlier = append(earlier, own...)
	}
	own := bookkeepingTables()
	for _, table := range slices.Sorted(maps.Keys(own)) {
		name := record.Name{Namespace: bookkeepingNamespace, Table: table}
		catalog.Tables = append(catalog.Tables, pgcatalog.Table{Name: name, Columns: own[table].columns, IsView: true})
	}
	b.catalog = catalog
	return catalog, nil
}

// describeTable returns a table and, if it has one, the view of its history.
func (b *binder) describeTable(view *query.View, isVisible bool) ([]pgcatalog.Table, error) {
	rows, err := view.ReadAt(b.instantOf(new(mention)), b.now)
	if err != nil { // The instant is not of this table's sequence. A query of it says so.
		rows, err = view.ReadAt("", b.now)
	}
	if err != nil {
		return nil, err
	}
	table := pgcatalog.Table{Name: view.Name, Columns: listedColumns(rows), IsVisible: isVisible}
	for _, place := range view.Keys {
		table.Keys = append(table.Keys, slices.Index(rows.Places, place))
	}
	if slices.Contains(table.Keys, -1) {
		table.Keys = nil
	}
	if view.Sequence == nil {
		return []pgcatalog.Table{table}, nil
	}
	versions, err := view.ReadHistory()
	if err != nil {
		return nil, err
	}
	history := pgcatalog.Table{Name: view.Name, Columns: listedColumns(versions), IsVisible: isVisible, IsView: true}
	history.Name.Table += historySuffix
	return []pgcatalog.Table{table, history}, nil
}

// Names returns those of the session's tables and of their columns, for completion.
func (s *Session) Names(ctx context.Context) (names []string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.newBinder(nil)
	defer b.connections.close()
	catalog, err := b.pgCatalog(ctx)
	if err != nil {
		return nil, err
	}
	for _, table := range catalog.Tables {
		names = append(names, pgcatalog.Spell(table.Name), pgcatalog.SpellPart(table.Name.Table))
		for _, column := range table.Columns {
			names = append(names, pgcatalog.SpellPart(column.Name))
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}
