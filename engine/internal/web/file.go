package web

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"os"
	"strconv"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/output"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// mostFileBytes bounds the temporary space of one result.
const mostFileBytes = 1 << 30

// encoder writes rows in one format.
type encoder interface {
	Begin(columns []record.Column) error
	Row(row record.Row) error
	Flush() error
}

// serveFile answers with a whole result. It goes to a temporary file first, so that one which fails or is too
// large gets an error, and never looks like a shorter table. Nor does a slow client hold the target open.
func (s *Server) serveFile(w http.ResponseWriter, r *http.Request, q url.Values, read reader) error {
	limit, badLimit := limitOf(q, s.MaxRows, s.MaxRows)
	raw, badRaw := choice(q, "raw", "false", "true")
	if err := cmp.Or(badLimit, badRaw); err != nil {
		return err
	}
	if q.Has("after") || q.Has("values") {
		return fault.Usage("after and values are for pages of JSON").
			Fix("leave them out, or leave format out")
	}
	file, err := newResultFile()
	if err != nil {
		return err
	}
	defer file.Close()
	out := &export{sorter: state.NewSorter(), limit: int64(limit), asked: q.Has("limit")}
	defer out.sorter.Close()
	if out.encoder, err = file.encodeAs(q.Get("format"), output.Options{Raw: raw == "true", NestLast: isDiff(r)}); err != nil {
		return err
	}
	var name string
	_, warnings, err := s.query(w, r, func(ctx context.Context, t Table) (int64, error) {
		name = t.Describe().Name
		if err := read(ctx, t, q, out); err != nil && !errors.Is(err, errEnough) {
			return out.rows, err
		}
		return out.rows, out.finish(ctx)
	})
	if err != nil {
		return err
	}
	file.send(w, name, warnings)
	return nil
}

// resultFile holds a whole result until it is sent.
type resultFile struct {
	file  *os.File
	bytes int64

	mediaType string

	// ending is that of the file that a browser is to save. It is empty for a result that is to be shown.
	ending string
}

func newResultFile() (*resultFile, error) {
	file, err := os.CreateTemp("", "varve-result-")
	if err != nil {
		return nil, fault.Errorf("cannot keep the result: %w", err).
			Fix("give the daemon a TMPDIR that it can write")
	}
	_ = os.Remove(file.Name()) // so that a crash leaves nothing
	return &resultFile{file: file, mediaType: "application/json"}, nil
}

func (f *resultFile) Close() error { return f.file.Close() }

func (f *resultFile) Write(data []byte) (int, error) {
	f.bytes += int64(len(data))
	if f.bytes > mostFileBytes {
		return 0, tooLarge()
	}
	return f.file.Write(data)
}

// encodeAs returns the encoder of arrow, csv or jsonl.
func (f *resultFile) encodeAs(format string, options output.Options) (encoder, error) {
	f.ending = format
	switch format {
	case "arrow":
		f.mediaType = "application/vnd.apache.arrow.stream"
		f.ending = "arrows"
		return &arrowEncoder{to: f}, nil
	case "csv":
		f.mediaType = "text/csv; charset=utf-8"
		return output.New(f, output.Options{Format: "csv", Raw: options.Raw})
	default:
		f.mediaType = "application/jsonl"
		return output.New(f, output.Options{Format: "json", NestLast: options.NestLast})
	}
}

func (f *resultFile) send(w http.ResponseWriter, name string, warnings []string) {
	for _, warning := range warnings {
		w.Header().Add("Varve-Warning", strconv.QuoteToASCII(warning))
	}
	w.Header().Set("Content-Type", f.mediaType)
	if f.ending != "" {
		w.Header().Set("Content-Disposition",
			mime.FormatMediaType("attachment", map[string]string{"filename": name + "." + f.ending}))
	}
	w.Header().Set("Content-Length", strconv.FormatInt(f.bytes, 10))
	_, _ = io.Copy(w, io.NewSectionReader(f.file, 0, f.bytes)) // the length tells the client of a failure
}

// errEnough ends a read at the limit that was asked for.
var errEnough = errors.New("the limit is reached")

// export is a Sink that sorts rows for an encoder.
type export struct {
	encoder
	limit int64
	asked bool // the client gave the limit
	rows  int64

	sorter *state.Sorter
	order  []byte
	sorted int64 // bytes
}

func (e *export) Row(order []byte, row record.Row) error {
	switch {
	case e.sorted > mostFileBytes:
		return tooLarge()
	case e.rows < e.limit:
		// Keeps both where a damaged table has two alike.
		e.order = binary.BigEndian.AppendUint64(append(e.order[:0], order...), uint64(e.rows))
		e.rows++
		e.sorted += int64(len(e.order) + len(row))
		return e.sorter.Add(e.order, row)
	case e.asked:
		return errEnough
	default:
		return refusal{http.StatusUnprocessableEntity, fmt.Sprintf("the result has more than %d rows", e.limit),
			"narrow it with where, take some with limit, raise max_rows under listen, or read the table with another engine"}
	}
}

func (e *export) finish(ctx context.Context) error {
	if err := e.sorter.Each(func(_, row []byte) error { return cmp.Or(ctx.Err(), e.encoder.Row(row)) }); err != nil {
		return err
	}
	return cmp.Or(e.Flush(), e.sorter.Close())
}

func tooLarge() error {
	return refusal{
		http.StatusUnprocessableEntity, "the result is larger than 1 GiB",
		"narrow it with where or columns, or read the table with another engine",
	}
}
