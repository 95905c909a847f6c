package format

import (
	"cmp"
	"crypto/md5"
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"github.com/varve-cdc/varve/record"
)

// DefaultPlaceholder is what Debezium writes for a large value that an update left unchanged.
const DefaultPlaceholder = "__debezium_unavailable_value"

// Placeholder knows Debezium's placeholder in each type of column. A nil one knows none.
type Placeholder struct {
	// forms are the placeholder's spellings, without spaces.
	forms map[string]bool

	// openings are the first bytes of the forms, which rule out most values at once.
	openings [][2]byte

	shortest, longest int
	scratch           []byte
}

// NewPlaceholder takes the connector's unavailable.value.placeholder, or nothing for the default.
func NewPlaceholder(text string) *Placeholder {
	p := &Placeholder{forms: map[string]bool{}}
	for _, form := range placeholderForms([]byte(cmp.Or(text, DefaultPlaceholder))) {
		p.forms[strings.ReplaceAll(form, " ", "")] = true
		p.shortest = min(cmp.Or(p.shortest, len(form)), len(form))
		p.longest = max(p.longest, 2*len(form))
		if opening := openingOf([]byte(form)); !slices.Contains(p.openings, opening) {
			p.openings = append(p.openings, opening)
		}
	}
	return p
}

// PlainPlaceholder returns the placeholder for plain records, such as the rows that Debezium has flattened.
func (o Options) PlainPlaceholder() *Placeholder {
	if o.KeepsPlaceholders {
		return nil
	}
	return NewPlaceholder(o.Placeholder)
}

// PlaceholderUUID returns the one element of an unavailable array of UUIDs. It is Java's UUID.nameUUIDFromBytes.
func PlaceholderUUID(placeholder []byte) record.Value {
	id := md5.Sum(placeholder)
	id[6] = id[6]&0x0f | 0x30
	id[8] = id[8]&0x3f | 0x80
	return id[:]
}

// placeholderForms lists what stands for an unavailable value in each type of column, as JSON and as a cell.
func placeholderForms(placeholder []byte) []string {
	quoted := func(text string) string { return string(AppendQuoted(nil, []byte(text))) }
	var numbers []string
	for _, b := range placeholder {
		numbers = append(numbers, strconv.Itoa(int(int8(b))))
	}
	plain := string(placeholder)
	hstore := "{" + quoted(plain) + ":" + quoted(plain) + "}"
	forms := []string{
		hstore, quoted(hstore), "[" + quoted(record.Type{Kind: record.UUID}.Format(PlaceholderUUID(placeholder))) + "]",
		"[" + strings.Join(numbers, ",") + "]", "[" + strings.Join(numbers, ".0,") + ".0]",
	}
	for _, scalar := range []string{plain, base64.StdEncoding.EncodeToString(placeholder),
		hex.EncodeToString(placeholder)} {
		forms = append(forms, scalar, quoted(scalar), "["+quoted(scalar)+"]")
	}
	return forms
}

// openingOf returns the first two bytes of a value that are no space or punctuation of JSON.
func openingOf(value []byte) (opening [2]byte) {
	found := 0
	for _, b := range value {
		if b <= ' ' || b == '"' || b == '[' || b == '{' || b == '\\' {
			continue
		}
		opening[found] = b
		found++
		if found == len(opening) {
			break
		}
	}
	return opening
}

// Take makes null the fields that hold the placeholder, and returns their names.
func (p *Placeholder) Take(fields []Field) (taken []string) {
	if p == nil {
		return nil
	}
	for i := range fields {
		f := &fields[i]
		if len(f.Raw) >= p.shortest && len(f.Raw) <= p.longest && p.matches(f.Raw) {
			f.Datum = Datum{}
			taken = append(taken, string(f.Name))
		}
	}
	return taken
}

func (p *Placeholder) matches(value []byte) bool {
	if !slices.Contains(p.openings, openingOf(value)) {
		return false
	}
	p.scratch = p.scratch[:0]
	for _, b := range value {
		if b > ' ' {
			p.scratch = append(p.scratch, b)
		}
	}
	return p.forms[string(p.scratch)]
}
