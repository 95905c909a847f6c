package rows

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/varve-cdc/varve/internal/ascii"
	"github.com/varve-cdc/varve/internal/format"
)

// csvReader reads RFC 4180 and its usual departures. Unlike encoding/csv it keeps
// each record's bytes, holds no more than the limit, and goes on after a bad record.
type csvReader struct {
	*text
	delimiter byte
	spaced    bool // a space follows each delimiter, and is no part of the value
	strict    bool // what is not UTF-8 is not Windows-1252 either
	nulls     []string
	habits    Habits

	heading []byte         // the header's line
	fields  []format.Field // named as in the header
	named   int            // how many cells a row must have

	joined []byte
	cells  [][]byte
	ended  bool // the last record has the end of its line
}

// splitting is how far the splitting of a record has come.
type splitting uint8

const (
	complete splitting = iota
	inQuotes
	afterQuotes // text follows a closing quote
)

// split cuts a record into c.cells.
func (c *csvReader) split(data []byte) splitting {
	c.cells = c.cells[:0]
	for len(c.cells) <= 2*format.MaxColumns {
		if c.spaced {
			data = bytes.TrimLeft(data, " ")
		}
		if len(data) == 0 || data[0] != '"' {
			end := bytes.IndexByte(data, c.delimiter)
			if end < 0 {
				c.cells = append(c.cells, data)
				break
			}
			c.cells, data = append(c.cells, data[:end]), data[end+1:]
			continue
		}
		end := closingQuote(data[1:])
		if end < 0 {
			return inQuotes
		}
		cell := data[1 : 1+end]
		if bytes.IndexByte(cell, '"') >= 0 {
			cell = bytes.ReplaceAll(cell, []byte(`""`), []byte(`"`))
		}
		c.cells, data = append(c.cells, cell), data[end+2:]
		if c.delimiter != ' ' {
			data = bytes.TrimLeft(data, " ")
		}
		if len(data) == 0 {
			break
		}
		if data[0] != c.delimiter {
			return afterQuotes
		}
		data = data[1:]
	}
	return complete
}

// closingQuote finds the first quote that is not doubled, or returns -1.
func closingQuote(data []byte) int {
	for at := 0; ; at += 2 {
		next := bytes.IndexByte(data[at:], '"')
		if next < 0 {
			return -1
		}
		if at += next; at+1 == len(data) || data[at+1] != '"' {
			return at
		}
	}
}

// read reads the next row, with all the lines that its quotes hold together, into c.cells.
func (c *csvReader) read(r *Record) error {
	line, ended, err := c.readLine()
	if err != nil {
		return err
	}
	line = bytes.TrimPrefix(line, []byte(byteOrderMark)) // of a file that was joined to another
	if c.newline == '\r' {
		line = bytes.TrimPrefix(line, []byte("\n"))
	}
	*r = Record{Number: c.line, Bytes: trimLineEnd(line)}
	state := c.split(r.Bytes)
	if state == inQuotes && len(r.Bytes) <= format.MaxRecord {
		if ended, err = c.join(line, r.Number); err != nil {
			return err
		}
		r.Bytes = trimLineEnd(c.joined)
		state = c.split(r.Bytes)
	}
	if c.ended = ended; state == afterQuotes {
		r.Problem = format.Problem(`put the whole value in quotes, and write a quote inside it as ""`, "text follows the closing quote of value %d", len(c.cells))
	}
	if c.check(r); r.Problem == nil {
		r.Problem = c.decode(r.Bytes)
	}
	return nil
}

// join gathers lines until no quote is open.
func (c *csvReader) join(first []byte, start int64) (ended bool, err error) {
	c.joined = append(c.joined[:0], first...)
	for {
		line, ended, err := c.readLine()
		switch {
		case errors.Is(err, io.EOF):
			return false, unfinished(start, "the file ends inside a quoted value", "close the quote that opens on this line")
		case err != nil:
			return false, err
		case len(c.joined)+len(line) > format.MaxRecord:
			return false, refuse(start, "close the quote that opens on this line, or shorten the value",
				"a quoted value goes on past the limit of %d MiB for a record", format.MaxRecord>>20)
		}
		c.joined = append(c.joined, line...)
		// Only the new line is split, as if the quote opened just before it.
		if closingQuote(line) >= 0 && c.split(append([]byte{'"'}, trimLineEnd(line)...)) != inQuotes {
			return ended, nil
		}
	}
}

// decode makes the cells UTF-8.
func (c *csvReader) decode(data []byte) error {
	if ascii.Is(data) {
		return nil
	}
	if utf8.Valid(data) {
		c.habits.UTF8 = true
		return nil
	}
	decoded, ok := fromWestern(data)
	if !ok || c.strict {
		return format.Problem("save the file as UTF-8, or set `encoding` on the source, as in `encoding: windows-1251`", "the record is not valid UTF-8")
	}
	c.habits.Western = true
	c.split(decoded)
	return nil
}

func (c *csvReader) next(r *Record) error {
	for {
		if err := c.read(r); err != nil {
			return err
		}
		if r.Problem == nil && (filled(c.cells[:1]) == 0 && filled(c.cells) == 0 || c.isNote(r.Bytes)) {
			continue
		}
		short := r.Problem == nil && len(c.cells) < c.named
		if !c.ended && (short || r.Bytes[len(r.Bytes)-1] == 0) {
			return unfinished(r.Number, "the file ends in the middle of a row", "complete the row, or end it with a line break to make it a bad record")
		}
		c.habits.Unterminated = !c.ended
		if short || r.Problem == nil && len(c.cells) > len(c.fields) && filled(c.cells[len(c.fields):]) > 0 {
			r.Problem = format.Problem("give the row a value for each column, and put quotes round one that holds the delimiter",
				"the row has %d values, and the file has %d columns", len(c.cells), c.named)
		}
		if r.Problem == nil {
			r.Fields = c.fill()
		}
		return nil
	}
}

// isNote knows a comment, a repeated header, and the mark with which DOS ends a file.
func (c *csvReader) isNote(line []byte) bool {
	return bytes.HasPrefix(line, []byte("# ")) && len(c.cells) < c.named || bytes.Equal(line, c.heading) || string(line) == "\x1a"
}

func (c *csvReader) fill() []format.Field {
	for i := range c.fields {
		c.fields[i].Datum = format.Datum{}
		if i < len(c.cells) && len(c.cells[i]) > 0 && (c.nulls == nil || !slices.Contains(c.nulls, string(c.cells[i]))) {
			c.fields[i].Datum = format.Datum{Kind: format.Cell, Raw: c.cells[i]}
		}
	}
	return c.fields
}

// filled counts the cells that are not blank.
func filled(cells [][]byte) (n int) {
	for _, cell := range cells {
		if len(bytes.TrimSpace(cell)) > 0 {
			n++
		}
	}
	return n
}
