package sql

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/version"
	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/query/sql/internal/pgcatalog"
	"github.com/varve-cdc/varve/query/sql/internal/tree"
)

// defineFunctions makes macros for those of PostgreSQL's functions that a query calls, and that DuckDB lacks or has otherwise.
func (b *binder) defineFunctions(ctx context.Context, q *tree.Query) error {
	var names []string
	for _, function := range q.Functions {
		names = append(names, function.Name())
	}
	for _, table := range q.Tables {
		if table.IsFunction {
			names = append(names, table.Name())
		}
	}
	for _, column := range q.Columns {
		if len(column.Parts) == 1 && slices.Contains(bareFunctions, strings.ToLower(column.Name())) {
			names = append(names, column.Name())
		}
	}
	s := b.session
	for _, name := range names {
		name = strings.ToLower(name)
		definition, err := b.definitionOf(ctx, name)
		if err != nil {
			return err
		}
		if name == "/" || name == "//" {
			name = "//" // With integer_division, DuckDB reads both so.
			definition = division(q)
		}
		if definition == "" || s.macros[name] == definition {
			continue
		}
		if err := s.db.Exec(ctx, "CREATE OR REPLACE MACRO "+lex.QuoteName(name)+definition); err != nil {
			return fmt.Errorf("define %s: %w", name, err)
		}
		s.macros[name] = definition
	}
	return nil
}

// bareFunctions are called without brackets.
var bareFunctions = []string{"current_user", "session_user", "current_role", "user", "current_catalog", "current_schema"}

// definitionOf returns a macro's parameters and body, or "" for a function that is DuckDB's own.
func (b *binder) definitionOf(ctx context.Context, name string) (string, error) {
	s := b.session
	constant := func(text string) string { return "() AS " + lex.Quote(text) }
	switch name {
	case "@~":
		return "(text, pattern) AS regexp_matches(text, pattern)", nil
	case "@~*":
		return "(text, pattern) AS regexp_matches(text, pattern, 'i')", nil
	case "@!~":
		return "(text, pattern) AS NOT regexp_matches(text, pattern)", nil
	case "@!~*":
		return "(text, pattern) AS NOT regexp_matches(text, pattern, 'i')", nil
	case "version":
		return constant(fmt.Sprintf("PostgreSQL %s (Varve %s)", pgcatalog.ServerVersion, version.String())), nil
	case "current_user", "session_user", "current_role", "user":
		return constant(s.options.User), nil
	case "current_database", "current_catalog":
		return constant(s.database()), nil
	case "current_schema":
		return constant(append(s.settings.searchPath(), "public")[0]), nil
	case "current_schemas":
		path := lex.QuoteList(s.settings.searchPath())
		return fmt.Sprintf("(implicit) AS CASE WHEN implicit THEN ['pg_catalog'] || %s ELSE %[1]s END", path), nil
	case "pg_backend_pid":
		return fmt.Sprintf("() AS %d", s.options.ProcessID), nil
	case "current_setting":
		return s.settingsMacro(), nil
	}
	if pgcatalog.NeedsTables(name) {
		catalog, err := b.pgCatalog(ctx)
		if err != nil {
			return "", err
		}
		return catalog.Function(name), nil
	}
	return pgcatalog.FixedFunction(name), nil
}

func (s *Session) settingsMacro() string {
	all := s.allSettings()
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		entries = append(entries, lex.Quote(strings.ToLower(name))+": "+lex.Quote(all[name]))
	}
	lookUp := "MAP {" + strings.Join(entries, ", ") + "}[lower(name)]"
	return fmt.Sprintf("(name) AS coalesce(%s, error('there is no setting ' || name)), (name, missing_ok) AS %[1]s", lookUp)
}
