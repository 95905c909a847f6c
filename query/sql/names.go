package sql

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/query/sql/internal/pgcatalog"
	"github.com/varve-cdc/varve/record"
)

// historySuffix makes a table's name that of all its versions.
const historySuffix = "__history"

// relationKind says what a name stands for.
type relationKind int

const (
	tableRows relationKind = iota
	tableHistory
	bookkeeping
	systemCatalog
)

// relation is what a name in FROM stands for. The name is a table's own, without a suffix.
type relation struct {
	kind   relationKind
	target *target
	name   record.Name
}

// resolve finds a name. Its parts are in lower case unless they were quoted.
func (b *binder) resolve(ctx context.Context, parts []string) (relation, error) {
	targets := b.session.visibleTargets()
	if len(parts) == 3 {
		t := b.session.service.targetNamed(parts[0])
		if t == nil {
			return relation{}, b.session.service.noSuchTarget(parts[0])
		}
		targets = []*target{t}
		parts = parts[1:]
	}
	if name, ok := findBookkeeping(parts); ok && len(targets) > 0 {
		return relation{kind: bookkeeping, target: targets[0], name: name}, nil
	}
	if name, ok := pgcatalog.Find(parts); ok {
		return relation{kind: systemCatalog, name: name}, nil
	}
	var known []string
	for _, t := range targets {
		for range 2 {
			names, err := b.connections.tables(ctx, t)
			if err != nil {
				return relation{}, err
			}
			switch found := pick(names, parts, b.session.settings.searchPath()); len(found) {
			case 0:
				known = append(known, spellings(names)...)
				t.forgetNames() // It may be new.
			case 1:
				found[0].target = t
				return found[0], nil
			default:
				return relation{}, ambiguous(parts, found)
			}
		}
	}
	return relation{}, unknownTable(parts, known)
}

// pick returns the relations that a name fits best. A table's own name goes before another's with the suffix, the
// exact letters before those in another case, and the search path before the other namespaces.
func pick(names []record.Name, parts, searchPath []string) (found []relation) {
	table := parts[len(parts)-1]
	for _, same := range []func(a, b string) bool{func(a, b string) bool { return a == b }, strings.EqualFold} {
		for kind, suffix := range []string{tableRows: "", tableHistory: historySuffix} {
			for _, name := range names {
				if same(name.Table+suffix, table) && (len(parts) == 1 || len(parts) == 2 && same(name.Namespace, parts[0])) {
					found = append(found, relation{kind: relationKind(kind), name: name})
				}
			}
			for _, namespace := range searchPath {
				inside := slices.DeleteFunc(slices.Clone(found), func(r relation) bool { return r.name.Namespace != namespace })
				if len(inside) > 0 {
					return inside
				}
			}
			if found != nil {
				return found
			}
		}
	}
	return nil
}

func spellings(names []record.Name) (spelled []string) {
	for _, name := range names {
		spelled = append(spelled, pgcatalog.Spell(name))
	}
	return spelled
}

func ambiguous(parts []string, found []relation) error {
	var names []record.Name
	for _, r := range found {
		if r.kind == tableHistory {
			r.name.Table += historySuffix
		}
		names = append(names, r.name)
	}
	return Errorf(AmbiguousAlias, "%q names several tables", strings.Join(parts, ".")).
		WithFix("write one of %s", strings.Join(spellings(names), ", "))
}

func unknownTable(parts, known []string) error {
	text := strings.Join(parts, ".")
	e := Errorf(UndefinedTable, "there is no table %q", text)
	if known == nil {
		return e.WithFix("no target has a table yet; fill them with `varve run`")
	}
	slices.Sort(known)
	return e.WithFix("the nearest names are %s; SHOW TABLES lists all", strings.Join(ident.Nearest(text, slices.Compact(known), 3), ", "))
}

// targetNamed returns nil if there is none.
func (s *Service) targetNamed(name string) *target {
	at := slices.IndexFunc(s.targets, func(t *target) bool { return t.name == name })
	if at < 0 {
		at = slices.IndexFunc(s.targets, func(t *target) bool { return strings.EqualFold(t.name, name) })
	}
	if at < 0 {
		return nil
	}
	return s.targets[at]
}

func (s *Service) noSuchTarget(name string) *Error {
	return Errorf(InvalidCatalogName, "there is no target %q that keeps tables", name).
		WithFix("the database is one of %s", strings.Join(s.targetNames(), ", "))
}

// withNearestColumns replaces DuckDB's hint for an unknown column, since that was not shown all of them.
func (b *binder) withNearestColumns(e *Error, cause error) *Error {
	refusal, ok := errors.AsType[*driver.Error](cause)
	if !ok || e.Code != UndefinedColumn || b.columnNames == nil {
		return e
	}
	quoted := strings.Split(refusal.Message, `"`) // The column is named first, or after its table.
	misspelled := quoted[min(1, len(quoted)-1)]
	if strings.Contains(refusal.Message, "does not have a column") {
		misspelled = quoted[min(3, len(quoted)-1)]
	}
	slices.Sort(b.columnNames)
	return e.WithFix("the nearest names are %s", strings.Join(ident.Nearest(misspelled, slices.Compact(b.columnNames), 3), ", "))
}
