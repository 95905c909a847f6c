package output

import (
	"bufio"
	"strings"

	"github.com/varve-cdc/varve/record"
)

// csvFormat writes RFC 4180 by hand, because encoding/csv cannot tell NULL, an
// empty field, from the empty string, "".
type csvFormat struct {
	out      *bufio.Writer
	columns  []record.Column
	raw      bool
	terminal bool
	formulas *int
}

func (c *csvFormat) begin(columns []record.Column) {
	c.columns = columns
	line := c.out.AvailableBuffer()
	for i, column := range columns {
		if i > 0 {
			line = append(line, ',')
		}
		line = c.appendField(line, c.keepText(column.Name))
	}
	_, _ = c.out.Write(append(line, '\n'))
}

func (c *csvFormat) row(values []record.Value) {
	line := c.out.AvailableBuffer()
	for i, v := range values {
		if i > 0 {
			line = append(line, ',')
		}
		switch t := c.columns[i].Type; {
		case v == nil:
		case t.Kind == record.String && isPlainText(v):
			line = append(line, v...)
		case t.Kind == record.String:
			line = c.appendField(line, c.keepText(string(v)))
		case t.Kind == record.Array:
			line = c.appendField(line, string(AppendValue(nil, t, v)))
		default:
			var plain bool
			if line, plain = appendPlain(line, t, v); !plain {
				line = c.appendField(line, t.Format(v))
			}
		}
	}
	_, _ = c.out.Write(append(line, '\n'))
}

func (c *csvFormat) end() {}

func (c *csvFormat) appendField(line []byte, text string) []byte {
	if c.terminal {
		text = Visible(text)
	}
	// A line of \. alone ends the input of PostgreSQL's COPY.
	if text != "" && text != `\.` && !strings.ContainsAny(text, ",;\t\"\r\n") {
		return append(line, text...)
	}
	return append(append(append(line, '"'), strings.ReplaceAll(text, `"`, `""`)...), '"')
}

func (c *csvFormat) keepText(text string) string {
	if c.raw || !isFormula(text) {
		return text
	}
	*c.formulas++
	return "'" + text
}

// isFormula reports whether a spreadsheet would run text. Signed numbers,
// intervals such as -01:30:00 and telephone numbers call nothing, and are let through.
func isFormula(text string) bool {
	text = strings.TrimLeft(text, " \t\r\n")
	switch {
	case text == "" || text == "-Infinity":
		return false
	case text[0] == '+' || text[0] == '-':
		return strings.Trim(text, "0123456789+-.,:() ") != ""
	default:
		return text[0] == '=' || text[0] == '@'
	}
}
