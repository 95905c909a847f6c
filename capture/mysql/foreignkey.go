package mysql

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/column"
	"github.com/varve-cdc/varve/capture/mysql/internal/links"
	"github.com/varve-cdc/varve/capture/mysql/internal/statement"
	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/record"
)

// child is a table whose rows the actions of its foreign keys change. It is followed, or
// lies between a parent and a table that is. Its exported fields are stored, as JSON.
type child struct {
	Name        record.Name
	ForeignKeys []*foreignKey

	// Columns are those that its links hold: its key, those of its foreign keys, and those to which
	// its own children refer; or all, where its rows are published.
	// The first Keys of them are its key. With no key, it can have no links.
	Columns []string
	Keys    int
	Inet    []string // Those that the log does not tell from BINARY.

	// Counted says that it is a multiset. Its key is then all its Columns, and a link says how many rows are like it.
	Counted bool

	// Generates says that a generated column is computed from a column of a foreign key.
	Generates bool

	// Generation holds its links. It is zero while they are not known.
	Generation links.Generation

	// Loading, unless zero, is the generation that the parts of its table's copy are loaded into.
	Loading links.Generation `json:",omitempty"`

	definition *definition // Nil unless it was read from the catalog.

	// guessed says that the catalog's account was taken for that of an earlier point in the log.
	// Derived says that a row has been changed on the strength of that.
	guessed, derived bool
}

// foreignKey is one with CASCADE or SET NULL.
type foreignKey struct {
	statement.ForeignKey

	// Slot tells its links from those of the table's other foreign keys. It is zero where it has none.
	Slot int

	Places     []int    // Of its columns, among the child's Columns.
	Collations []string // Of its columns; empty for those that are not text.

	// Converts says that a value is not the same in the child as in the parent, as from CHAR to VARCHAR.
	Converts bool
}

// family is the children whose cascades matter to a flow, by their folded names.
type family map[record.Name]*child

// edge is a foreign key, seen from its parent.
type edge struct {
	child *child
	key   *foreignKey
}

// edges returns the foreign keys by the folded names of their parents, in a fixed order.
func (f family) edges() map[record.Name][]edge {
	edges := map[record.Name][]edge{}
	for _, c := range f.sorted() {
		for _, key := range c.ForeignKeys {
			edges[key.Parent] = append(edges[key.Parent], edge{c, key})
		}
	}
	return edges
}

func (f family) sorted() []*child {
	children := make([]*child, 0, len(f))
	for _, c := range f {
		children = append(children, c)
	}
	slices.SortFunc(children, func(a, b *child) int { return compareNames(a.Name, b.Name) })
	return children
}

// sameDefinition reports whether the links of one child would serve for the other.
func (c *child) sameDefinition(other *child) bool {
	return c != nil && other != nil && c.Keys == other.Keys && c.Generates == other.Generates &&
		c.Counted == other.Counted &&
		slices.Equal(c.Columns, other.Columns) && reflect.DeepEqual(c.ForeignKeys, other.ForeignKeys)
}

func (f family) sameDefinitions(other family) bool {
	for name, c := range f {
		if !c.sameDefinition(other[name]) {
			return false
		}
	}
	return len(f) == len(other)
}

// indexOfColumn finds a column's name in any letter case, as the server does.
func indexOfColumn(names []string, name string) int {
	return slices.IndexFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// include adds a column to those that the links hold, and returns its place.
func (c *child) include(name string) int {
	if at := indexOfColumn(c.Columns, name); at >= 0 {
		return at
	}
	found := c.definition.column(name)
	if found == nil { // The table is being altered, and its statement is yet to be read from the log.
		c.Keys = 0
		found = &column.Column{Name: name}
	}
	if found.Class == column.Inet {
		c.Inet = append(c.Inet, found.Name)
	}
	c.Columns = append(c.Columns, found.Name)
	return len(c.Columns) - 1
}

// familyReader reads foreign keys from the catalog, from some tables up to their furthest ancestors.
type familyReader struct {
	server    *server
	family    family
	known     map[record.Name]*definition // By folded name.
	surveyed  map[string]bool             // The databases of which all tables are known.
	visited   map[record.Name]bool
	hidden    []record.Name // The parents that the user may not see.
	chooseKey func(*definition) []string

	// ignores reports whether the flow has no use for a column of a table that it follows.
	ignores func(d *definition, column string) bool

	// passesOn reports whether the rows that a cascade updates must be emitted with a column's value.
	passesOn func(d *definition, column string) bool
}

func (s *server) newFamilyReader(found []*definition) *familyReader {
	r := &familyReader{
		server: s, family: family{},
		known: map[record.Name]*definition{}, surveyed: map[string]bool{}, visited: map[record.Name]bool{},
		chooseKey: func(d *definition) []string { return d.keys },
		ignores:   func(*definition, string) bool { return false },
		passesOn:  func(*definition, string) bool { return false },
	}
	for _, d := range found {
		r.known[s.fold(d.name)] = d
	}
	return r
}

// read returns the family of those among the found tables whose updates and deletes are followed.
func (r *familyReader) read(ctx context.Context, found []*definition) (family, error) {
	for _, d := range found {
		if d.flaw != "" || len(d.keys) == 0 && !d.wholeRows {
			continue
		}
		if err := r.visit(ctx, r.server.fold(d.name)); err != nil {
			return nil, err
		}
	}
	for _, c := range r.family.sorted() {
		for _, key := range c.ForeignKeys {
			if parent := r.family[key.Parent]; parent != nil {
				for _, name := range key.ParentColumns {
					parent.include(name)
				}
			}
		}
	}
	return r.family, nil
}

// visit adds a table to the family if it has foreign keys that act, and then visits their parents.
func (r *familyReader) visit(ctx context.Context, name record.Name) error {
	if r.visited[name] {
		return nil
	}
	r.visited[name] = true
	row, err := r.server.control.Row(ctx, "SHOW CREATE TABLE "+qualified(name))
	switch code := wire.Code(err); {
	case isDenied(err):
		r.hidden = append(r.hidden, name)
		return nil
	case code == codeNoSuchTable, code == codeNoSuchDatabase:
		return nil
	case err != nil:
		return fmt.Errorf("read the foreign keys of table %s: %w", name, err)
	}
	var declared []statement.ForeignKey
	for _, effect := range statement.Effects(row[1], name.Namespace, 0) {
		if effect.Kind == statement.AddForeignKey {
			declared = append(declared, *effect.ForeignKey)
		}
	}
	if len(declared) == 0 {
		return nil
	}
	return r.addChild(ctx, name, row[1], declared)
}

func (r *familyReader) addChild(
	ctx context.Context, name record.Name, create string, declared []statement.ForeignKey,
) error {
	d, err := r.define(ctx, name)
	if err != nil || d == nil {
		return err
	}
	c := &child{Name: d.name, definition: d}
	r.family[name] = c
	if d.flaw == "" {
		key := r.chooseKey(d)
		if d.wholeRows {
			key = r.wholeRow(d)
			c.Counted = true
		}
		c.Keys = len(key)
		for _, name := range key {
			c.include(name)
		}
	}
	for i, declaration := range declared {
		key := &foreignKey{ForeignKey: declaration, Slot: i + 1}
		key.Parent = r.server.fold(key.Parent)
		c.ForeignKeys = append(c.ForeignKeys, key)
		for _, name := range key.Columns {
			key.Places = append(key.Places, c.include(name))
			key.Collations = append(key.Collations, d.collationOf(name))
			c.Generates = c.Generates || feedsGeneratedColumn(create, name)
		}
		parent, err := r.define(ctx, key.Parent)
		if err != nil {
			return err
		}
		if parent != nil {
			key.compareTypes(d, parent)
		}
		if err := r.visit(ctx, key.Parent); err != nil {
			return err
		}
	}
	updates := func(key *foreignKey) bool {
		return key.OnDelete == statement.SetNull || key.OnUpdate != statement.NoAction
	}
	for _, column := range d.columns {
		if slices.ContainsFunc(c.ForeignKeys, updates) && r.passesOn(d, column.Name) {
			c.include(column.Name)
		}
	}
	return nil
}

// wholeRow returns the columns by which the rows of a multiset are told apart.
func (r *familyReader) wholeRow(d *definition) (names []string) {
	for _, c := range d.columns {
		if !r.ignores(d, c.Name) {
			names = append(names, c.Name)
		}
	}
	return names
}

// define returns nil for a table that the catalog does not show.
func (r *familyReader) define(ctx context.Context, name record.Name) (*definition, error) {
	if r.known[name] != nil || r.surveyed[name.Namespace] {
		return r.known[name], nil
	}
	r.surveyed[name.Namespace] = true
	found, err := r.server.surveyDatabase(ctx, txlog.WithDefaults(capture.Selection{}), name.Namespace)
	if err != nil {
		return nil, fmt.Errorf("read the catalog of database %s: %w", name.Namespace, err)
	}
	for _, d := range found {
		if folded := r.server.fold(d.name); r.known[folded] == nil {
			r.known[folded] = d
		}
	}
	return r.known[name], nil
}

// feedsGeneratedColumn reads SHOW CREATE TABLE, which has a line for each column.
func feedsGeneratedColumn(create, name string) bool {
	for line := range strings.Lines(strings.ToLower(create)) {
		_, expression, _ := strings.Cut(line, " generated always as ")
		if strings.Contains(expression, wire.Identifier(strings.ToLower(name))) {
			return true
		}
	}
	return false
}

// compareTypes finds the columns whose stored bytes mean other values in the child than in the parent.
func (k *foreignKey) compareTypes(child, parent *definition) {
	for i := range min(len(k.Columns), len(k.ParentColumns)) {
		own := child.column(k.Columns[i])
		theirs := parent.column(k.ParentColumns[i])
		if own == nil || theirs == nil {
			continue
		}
		ownType := child.types[own.Name]
		theirType := parent.types[theirs.Name]
		ownKind, _, _ := strings.Cut(ownType, "(")
		theirKind, _, _ := strings.Cut(theirType, "(")
		switch {
		case ownType == theirType, own.Class == column.Integer && theirs.Class == column.Integer:
		case own.Class == column.Text && theirs.Class == column.Text:
			k.Converts = k.Converts || ownKind != theirKind
		case ownKind == "varbinary" && theirKind == "varbinary":
		case own.Class == column.Decimal && own.Scale == theirs.Scale:
		default: // Such as two enums with other labels, which InnoDB matches by number.
			k.Slot = 0
		}
	}
}

func (d *definition) column(name string) *column.Column {
	at := slices.IndexFunc(d.columns, func(c column.Column) bool { return strings.EqualFold(c.Name, name) })
	if at < 0 {
		return nil
	}
	return &d.columns[at]
}

func (d *definition) collationOf(name string) string {
	if c := d.column(name); c != nil && c.Class == column.Text {
		return d.collations[c.Name]
	}
	return ""
}

// logsCascades reports whether the server's own transactions log the rows that foreign keys change.
func (s *server) logsCascades() bool { return s.settings["innodb_native_foreign_keys"] == "OFF" }
