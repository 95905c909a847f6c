package erase

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/internal/mask"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/dataflow"
)

// readKey masks the values as the flow does. One that has the form of a hash is taken to be masked already.
func (f *Request) readKey(j *plan.Job, w plan.Writer, stored merge.Stored, given map[string]string) error {
	p := j.Pipeline
	if former := formerKeyNamed(stored, slices.Collect(maps.Keys(given))); former != nil {
		stored.Keys = former
		f.ByFormerKey = true
	}
	var example []string
	for _, at := range stored.Keys {
		column := stored.Columns[at]
		example = append(example, "--key "+column.Name+"=...")
		text, ok := given[column.Name]
		if !ok {
			continue
		}
		value, err := parseValue(column, text)
		if err != nil {
			return err
		}
		if (plan.IsMasked(w.Input, f.Source, column.Name) || hashesBefore(j, w, column)) &&
			!regexp.MustCompile(`^[0-9a-f]{64}$`).MatchString(text) {
			if p.MaskKey.Unsaved != "" {
				return fault.Usage("the key of %s is masked, and the masks' key is missing", stored.Name).
					Fix("bring it back; or give the value as the table has it")
			}
			f.hashed = append(f.hashed, hashedPart{at: at, text: text, secret: p.MaskKey.Secret})
			value = mask.Hash(p.MaskKey.Secret, column.Type, value)
		}
		f.Key = append(f.Key, keyPart{column.Name, column.Type.Format(value)})
	}
	if len(f.Key) != len(stored.Keys) || len(given) != len(stored.Keys) {
		if stored.Columns[stored.Keys[0]].Name == dataflow.RowID {
			example = append(example,
				fmt.Sprintf("for each row that `varve query %s --columns %s --where ...` shows", stored.Name, dataflow.RowID))
		}
		return fault.Usage("that is not the key of %s", stored.Name).
			Fix("give %s", strings.Join(example, " "))
	}
	return nil
}

// parseValue reads what Format writes. Its error does not repeat the text.
func parseValue(column record.Column, text string) (record.Value, error) {
	var value record.Value
	var err error
	switch column.Type.Kind {
	case record.String:
		return record.StringValue(text), nil
	case record.Binary:
		value, err = base64.StdEncoding.DecodeString(text)
	default:
		var cast *expr.Expr
		if cast, err = expr.Compile(fmt.Sprintf("CAST(v AS %s)", column.Type),
			[]record.Column{{Name: "v", Type: record.Type{Kind: record.String}}}); err == nil {
			value, err = cast.Eval(record.NewRow(record.StringValue(text)))
		}
	}
	if err != nil || value == nil {
		return nil, fault.Usage("the value for %q is no %s", column.Name, column.Type).
			Fix("write it as `varve query` does")
	}
	return slices.Clone(value), nil
}

// hashedPart is a value that was given for a masked column of the key.
type hashedPart struct {
	at           int
	text, secret string
}

// readings returns, by the hash of the text's value in it, each type that its column may have had.
func (h hashedPart) readings() map[string]string {
	types := []record.Type{
		{Kind: record.BigInt}, {Kind: record.UUID}, {Kind: record.Boolean}, {Kind: record.Binary}, {Kind: record.Double},
		{Kind: record.Date}, {Kind: record.Time},
		{Kind: record.Timestamp}, {Kind: record.TimestampTZ}, {Kind: record.TimestampNS}, {Kind: record.TimestampTZNS},
	}
	for scale := range record.MaxPrecision + 1 {
		types = append(types, record.Type{Kind: record.Decimal, Precision: record.MaxPrecision, Scale: scale})
	}
	readings := map[string]string{}
	for _, t := range slices.Backward(types) { // of types that give the same text, the first is named
		if value, err := format.Convert(format.Datum{Kind: format.Cell, Raw: []byte(h.text)}, t); err == nil &&
			value != nil {
			readings[string(mask.Hash(h.secret, t, value))] = t.Kind.String()
		}
	}
	return readings
}

// checkSpelling is for a masked key that the table does not have as it was written. A hash is of the text that Varve
// gives a value, and the table does not say what type that had. So it looks for the text read as each type.
func (f *Request) checkSpelling(ctx context.Context, snapshot merge.Snapshot) error {
	stored := snapshot.Stored()
	for _, h := range f.hashed {
		part := f.Key[slices.Index(stored.Keys, h.at)]
		readings := h.readings()
		found := ""
		asWritten := false
		err := snapshot.Scan(ctx, merge.Filter{}, func(_ merge.RowID, v merge.Version) error {
			value := v.Row.At(h.at)
			asWritten = asWritten || string(value) == part.Text
			if readings[string(value)] != "" {
				found = string(value)
			}
			return nil
		})
		if err != nil {
			return err
		}
		if found != "" && !asWritten { // in a string column that is another key, so it is not for Varve to choose
			return fault.Usage("%s has no key with %q as it is written, but has one where that is read as the type %s",
				stored.Name, part.Column, readings[found]).
				Fix("if that is the one, give --key %s=%s", part.Column, found)
		}
	}
	return nil
}
