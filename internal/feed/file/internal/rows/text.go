package rows

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/varve-cdc/varve/internal/format"
)

const byteOrderMark = "\ufeff"

// text is a file as UTF-8, or as bytes whose encoding nothing has shown yet.
type text struct {
	in      *bufio.Reader
	head    []byte // good until the first read
	newline byte   // '\r' in a file that has no '\n'
	line    int64  // how many have been read
	long    []byte

	known      bool // a byte-order mark or an option gave the encoding
	transcoded bool
}

func decodeText(in *bufio.Reader, name string) (*text, error) {
	head, err := peek(in)
	if err != nil {
		return nil, err
	}
	from := encodingOf(head)
	if from == nil && name != "" {
		if from, err = htmlindex.Get(name); err != nil {
			return nil, err
		}
	}
	t := &text{in: in, newline: '\n', known: from != nil, transcoded: from != nil && from != unicode.UTF8}
	if t.transcoded {
		t.in = bufio.NewReaderSize(from.NewDecoder().Reader(in), headBytes)
	}
	if mark, _ := t.in.Peek(len(byteOrderMark)); string(mark) == byteOrderMark {
		_, _ = t.in.Discard(len(mark)) // they are in the buffer
	}
	if t.head, err = peek(t.in); err != nil {
		return nil, err
	}
	if first := bytes.IndexByte(t.head, '\r'); first >= 0 && first < len(t.head)-1 && t.head[first+1] != '\n' && t.head[first+1] != '\r' &&
		bytes.Count(t.head, []byte("\r"))-bytes.Count(t.head, []byte("\r\n")) > bytes.Count(t.head, []byte("\n")) {
		t.newline = '\r'
	}
	return t, nil
}

// encodingOf knows Unicode by its mark, and UTF-16 also by the zeros in its first characters.
func encodingOf(head []byte) encoding.Encoding {
	begins := func(mark string) bool { return bytes.HasPrefix(head, []byte(mark)) }
	zeros := func(at int) bool { return len(head) >= 4 && head[at] == 0 && head[at+2] == 0 && head[1-at] != 0 }
	switch {
	case begins(byteOrderMark):
		return unicode.UTF8
	case begins("\xff\xfe\x00\x00"):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case begins("\x00\x00\xfe\xff"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case begins("\xff\xfe") || zeros(1):
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case begins("\xfe\xff") || zeros(0):
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	default:
		return nil
	}
}

// readLine returns a line with its end, which the last may lack. Of a line that
// is too large for a record it returns enough to tell so.
func (t *text) readLine() (line []byte, ended bool, err error) {
	line, err = t.in.ReadSlice(t.newline)
	if errors.Is(err, bufio.ErrBufferFull) {
		t.long = append(t.long[:0], line...)
		for errors.Is(err, bufio.ErrBufferFull) {
			if line, err = t.in.ReadSlice(t.newline); len(t.long) <= format.MaxRecord+2 {
				t.long = append(t.long, line...)
			}
		}
		line = t.long
	}
	ended = err == nil
	if errors.Is(err, io.EOF) && len(line) > 0 {
		err = nil
	}
	t.line++
	return line, ended, err
}

func trimLineEnd(line []byte) []byte {
	for len(line) > 0 && (line[len(line)-1] == '\n' || line[len(line)-1] == '\r') {
		line = line[:len(line)-1]
	}
	return line
}

// check finds what is wrong with a record in any text format.
func (t *text) check(r *Record) {
	switch {
	case len(r.Bytes) > format.MaxRecord:
		r.Bytes, r.Problem = r.Bytes[:keptOfLarge], format.ErrTooLarge
	case t.transcoded && bytes.Contains(r.Bytes, []byte("\ufffd")):
		r.Problem = format.Problem("save the file as UTF-8, or correct the source's `encoding`", "the record has bytes that are no character of its encoding")
	}
}

// fromWestern reads bytes as Windows-1252, which is how Excel saves CSV in the West.
// Other scripts give themselves away by long runs of bytes beyond ASCII.
func fromWestern(data []byte) ([]byte, bool) {
	decoded, run := make([]byte, 0, len(data)+8), 0
	for _, b := range data {
		r := charmap.Windows1252.DecodeByte(b)
		if run++; b < utf8.RuneSelf {
			run = 0
		}
		if run > 3 || r == utf8.RuneError {
			return nil, false
		}
		decoded = utf8.AppendRune(decoded, r)
	}
	return decoded, true
}
