package manifests

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"strings"

	"github.com/twmb/avro"
	"github.com/twmb/avro/ocf"
)

// Record is an entry of a manifest or of a list, by the names of its fields. Its values are Avro's plain ones.
type Record = map[string]any

// Rewrite copies a manifest or a list, and lets change alter each entry. The copy keeps the file's own schema and
// header, so it has all that any engine wrote, and inherits what the file inherited.
func Rewrite(out io.Writer, in io.Reader, change func(Record) error) error {
	// A date or a decimal in a partition stays as it is stored, and so cannot be altered by a conversion.
	asStored := func(v any, _ *avro.SchemaNode) (any, error) { return v, nil }
	reader, err := ocf.NewReader(in, ocf.WithSchemaOpts(avro.CustomType{Decode: asStored, Encode: asStored}))
	if err != nil {
		return err
	}
	defer reader.Close()
	header := maps.Clone(reader.Metadata())
	maps.DeleteFunc(header, func(key string, _ []byte) bool { return strings.HasPrefix(key, "avro.") })
	w, err := newContainer(out, func() (*avro.Schema, error) { return reader.Schema(), nil }, header)
	if err != nil {
		return err
	}
	for {
		var entry Record
		err := reader.Decode(&entry)
		if errors.Is(err, io.EOF) {
			return w.Close()
		}
		if err == nil {
			err = change(entry)
		}
		if err == nil {
			err = w.Encode(entry)
		}
		if err != nil {
			return cmp.Or(err, w.Close())
		}
	}
}
