package stage

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/internal/mask"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// Forgotten is what has been erased from a table, and is kept out of it. Nil is nothing.
type Forgotten struct {
	Table record.Name

	// Keys has the Digest of each forgotten key.
	Keys map[string]bool

	Columns []string

	// Former are the tables that its rows went to before they were renamed, the oldest first. Keys has
	// their digests too, and Allowed has those that were allowed again under any of the names.
	Former  []record.Name
	Allowed map[string]bool

	// Records says how often each digest has been forgotten or allowed.
	Records map[string]int

	// KeyErasures are those of the table's Migrations.
	KeyErasures

	// Fields has the source's column behind each of Columns that the table still has.
	Fields map[string]record.Field

	// KeyNames are the key's columns, where those are strings or integers that
	// a record shows as they are. Otherwise it is nil, and any bad record may be a forgotten key's.
	KeyNames []string

	// KeyedApart says that a record's key may have been in its message's key, which a bad record does not keep.
	KeyedApart bool

	// KeyColumns are the key's columns, whatever their type. It is nil where the table is gone.
	KeyColumns []string

	// Last is the number of the table's last record of an erasure.
	Last int64
}

// Digest stands for a key, given as the text of its values.
func (f *Forgotten) Digest(texts ...string) string { return keyDigest(f.Table, texts) }

// HasKeyText reports whether a key, given as the text of its values, is forgotten.
// The latest name that says anything of it decides.
func (f *Forgotten) HasKeyText(texts ...string) bool {
	_, isForgotten := f.find(f.KeyErasures, texts)
	return isForgotten
}

// find is HasKeyText under one of the table's keys, and also returns the digest under which the key was forgotten.
func (f *Forgotten) find(under KeyErasures, texts []string) (digest string, isForgotten bool) {
	for _, table := range slices.Backward(append(slices.Clip(f.Former), f.Table)) {
		digest := keyDigest(table, texts)
		spent, wasSpent := under.Spent[digest]
		if (f.Keys[digest] || f.Allowed[digest]) && (!wasSpent || f.Records[digest] > spent) {
			return digest, f.Keys[digest]
		}
		if former, isCarried := under.Carried[digest]; isCarried {
			return former, f.Keys[former] || under.Spent[former] > 0
		}
	}
	return "", false
}

func keyDigest(table record.Name, texts []string) string {
	parts := record.NewRow(record.Value(table.String()))
	for _, text := range texts {
		parts = parts.Append(record.StringValue(text))
	}
	sum := sha256.Sum256(parts)
	return hex.EncodeToString(sum[:16])
}

// HasKey reports whether a row of a table's key columns is forgotten.
func (f *Forgotten) HasKey(table *merge.Table, key record.Row) bool {
	if f == nil || len(f.Keys) == 0 {
		return false
	}
	_, isForgotten := f.findKey(f.KeyErasures, table, key)
	return isForgotten
}

// findKey is find for a row of a table's key columns, which may have had other types when the key was forgotten.
func (f *Forgotten) findKey(under KeyErasures, table *merge.Table, key record.Row) (digest string, isForgotten bool) {
	spellings := [][]string{keyTexts(table, key)}
	for i, at := range table.Keys {
		withOtherColumns := spellings
		for _, text := range earlierTexts(table.Columns[at].Type, spellings[0][i]) {
			for _, texts := range withOtherColumns {
				texts = slices.Clone(texts)
				texts[i] = text
				spellings = append(spellings, texts)
			}
		}
	}
	for _, texts := range spellings {
		if digest, isForgotten = f.find(under, texts); digest != "" {
			break
		}
	}
	return digest, isForgotten
}

// earlierTexts returns those that a value has in the types from which its own follows with no loss.
func earlierTexts(t record.Type, text string) (texts []string) {
	switch t.Kind {
	case record.Decimal:
		for strings.Contains(text, ".") && strings.HasSuffix(text, "0") {
			text = strings.TrimSuffix(text[:len(text)-1], ".")
			texts = append(texts, text)
		}
	case record.Timestamp, record.TimestampTZ:
		naive := strings.TrimSuffix(text, "Z")
		if naive != text {
			texts = append(texts, naive)
		}
		if date, isMidnight := strings.CutSuffix(naive, "T00:00:00"); isMidnight {
			texts = append(texts, date)
		}
	default:
	}
	return texts
}

func keyTexts(table *merge.Table, key record.Row) []string {
	texts := make([]string, len(table.Keys))
	for i, at := range table.Keys {
		texts[i] = table.Columns[at].Type.Format(key.At(i))
	}
	return texts
}

// HasColumn reports whether a column is forgotten, under its present name or an earlier one.
func (f *Forgotten) HasColumn(name string, field record.Field) bool {
	return f != nil && slices.ContainsFunc(f.Columns, func(forgotten string) bool {
		own := cmp.Or(f.Fields[forgotten], record.Field{Name: forgotten, Generation: field.Generation})
		// A column that has come with another table's rows has its first name, but not its generation.
		mayHaveMoved := field.Name == own.Name && field.Name != name && !f.isStored(field)
		return name == forgotten || field == own || mayHaveMoved
	})
}

func (f *Forgotten) isStored(field record.Field) bool {
	return slices.Contains(slices.Collect(maps.Values(f.Fields)), field)
}

// HasOtherKey reports whether a database's table is known to have another key than the stored one.
func (f *Forgotten) HasOtherKey(source *record.Schema) bool {
	isNew := func(at int) bool { return !f.isOfKey(source.Field(at)) }
	return f.KeyColumns != nil && slices.ContainsFunc(source.Keys, isNew)
}

func (f *Forgotten) isOfKey(field record.Field) bool {
	return slices.ContainsFunc(f.KeyColumns, func(key string) bool { return f.Fields[key] == field })
}

// CheckKey refuses a copy of a database's table whose key has come to hold a forgotten column.
func (f *Forgotten) CheckKey(source *record.Schema) error {
	for _, at := range source.Keys {
		name, field := source.Columns[at].Name, source.Field(at)
		if f.HasColumn(name, field) && !f.isOfKey(field) {
			return fault.Errorf("column %q of %s was forgotten, and is now part of the key", name, source.Name).
				Fix("change the key back; or, to store the column again, run `varve forget %s --column NAME --allow-again` "+
					"with the name under which it was forgotten", f.Table)
		}
	}
	return nil
}

// redact returns a bad record's message without what is not to be stored.
func (s *Stage) redact(m *record.Message) *record.Message {
	withheld := false
	for _, f := range s.config.Forgotten {
		withheld = withheld || f.Mentions(m.Bytes)
	}
	if s.config.Redact != nil {
		m = s.config.Redact(m)
	}
	var hidden []string
	for _, f := range s.config.Forgotten {
		hidden = append(hidden, f.Columns...)
	}
	enveloped := false
	for _, t := range s.tables {
		if t.feed != nil {
			hidden = append(hidden, t.ignored()...)
			enveloped = t.options.Feed.Enveloped
		}
	}
	if withheld || hidden != nil {
		hides := func(field string) bool {
			return slices.ContainsFunc(hidden, func(name string) bool { return format.SameName(name, field) })
		}
		m = (mask.Redactor{Hides: hides, Enveloped: enveloped || len(s.byName) == 0}).Message(m)
		if withheld {
			m.Bytes = nil
		}
	}
	return m
}

// forgets reports whether a key's events are to be dropped, and says so once.
func (s *Stage) forgets(t *table, key []byte) bool {
	if !t.options.forgotten.HasKey(&t.latest.table.Table, key) {
		return false
	}
	if !t.warnedOfForgotten {
		s.config.Logger.Warn("the source still sends a key that was forgotten, and it is left out",
			"table", t.options.Into.String())
	}
	t.warnedOfForgotten = true
	return true
}

// checkMove refuses a change of key that needs values of the old key's, if that one was forgotten. A copy that is
// to come will bring them.
func (t *table) checkMove(from, to record.Row) error {
	table := &t.latest.table.Table
	if t.inGap || !t.options.forgotten.HasKey(table, from) || t.options.forgotten.HasKey(table, to) {
		return nil
	}
	return t.tableError(fault.Errorf("%s, key %s: the row had a key that was forgotten, "+
		"and the log leaves out its large "+
		"values, which did not change and were erased", t.options.Into, table.FormatKey(to)).
		Fix("run `varve resync %s`, which stores the row under its new key; or forget that key too", t.options.Into))
}
