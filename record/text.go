package record

import (
	"encoding/base64"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Format returns a value of this type as exact text: decimals with all their
// digits, timestamps in RFC 3339, bytes in base64, and NULL as "NULL". Years
// are astronomical, so 1 BC is the year 0000.
func (t Type) Format(v Value) string {
	if v == nil {
		return "NULL"
	}
	switch t.Kind {
	case Boolean:
		return strconv.FormatBool(v.Bool())
	case Int, BigInt:
		return strconv.FormatInt(v.Int(), 10)
	case Float:
		return formatFloat(v.Float(), 32)
	case Double:
		return formatFloat(v.Float(), 64)
	case Decimal:
		return formatDecimal(v, t.Scale)
	case Binary:
		return base64.StdEncoding.EncodeToString(v)
	case UUID:
		return fmt.Sprintf("%x-%x-%x-%x-%x", []byte(v[:4]), []byte(v[4:6]), []byte(v[6:8]), []byte(v[8:10]), []byte(v[10:]))
	case Date:
		return formatDate(v.Int())
	case Time:
		return formatTime(v.Int())
	case Timestamp:
		return formatTimestamp(v.Int(), "2006-01-02T15:04:05.999999")
	case TimestampTZ:
		return formatTimestamp(v.Int(), time.RFC3339Nano)
	case TimestampNS:
		return time.Unix(0, v.Int()).UTC().Format("2006-01-02T15:04:05.999999999")
	case TimestampTZNS:
		return time.Unix(0, v.Int()).UTC().Format(time.RFC3339Nano)
	case Array:
		return t.Element.formatEach(Row(v))
	default:
		return string(v)
	}
}

func formatFloat(f float64, size int) string {
	switch magnitude := math.Abs(f); {
	case math.IsInf(f, 1):
		return "Infinity"
	case math.IsInf(f, -1):
		return "-Infinity"
	case magnitude != 0 && (magnitude < 1e-6 || magnitude >= 1e21):
		return strconv.FormatFloat(f, 'e', -1, size)
	default:
		return strconv.FormatFloat(f, 'f', -1, size)
	}
}

func formatDecimal(v Value, scale int) string {
	digits, negative := strings.CutPrefix(v.Decimal().String(), "-")
	if scale > 0 {
		digits = strings.Repeat("0", max(0, scale+1-len(digits))) + digits
		digits = digits[:len(digits)-scale] + "." + digits[len(digits)-scale:]
	}
	if negative {
		return "-" + digits
	}
	return digits
}

func formatDate(days int64) string {
	switch days {
	case InfiniteDate:
		return "infinity"
	case NegativeInfiniteDate:
		return "-infinity"
	default:
		return time.Unix(days*86_400, 0).UTC().Format(time.DateOnly)
	}
}

func formatTime(micros int64) string {
	if micros == microsPerDay {
		return "24:00:00"
	}
	return time.UnixMicro(micros).UTC().Format("15:04:05.999999")
}

func formatTimestamp(micros int64, layout string) string {
	switch micros {
	case InfiniteTimestamp:
		return "infinity"
	case NegativeInfiniteTimestamp:
		return "-infinity"
	default:
		return time.UnixMicro(micros).UTC().Format(layout)
	}
}

func (t Type) formatEach(elements Row) string {
	var texts []string
	for len(elements) > 0 {
		var v Value
		v, elements = elements.Next()
		text := t.Format(v)
		if v != nil && t.Kind == String {
			text = strconv.Quote(text)
		}
		texts = append(texts, text)
	}
	return "[" + strings.Join(texts, ", ") + "]"
}
