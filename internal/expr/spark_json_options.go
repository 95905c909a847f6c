package expr

import (
	"strings"

	"github.com/varve-cdc/varve/internal/expr/internal/datepattern"
	"github.com/varve-cdc/varve/record"
)

// jsonStyle says how values are written as JSON, or read from it. The zero value is what Spark does unless told otherwise.
type jsonStyle struct {
	keepsNulls bool // A struct's NULL fields are written too.
	isExact    bool // Timestamps keep all their digits, and decimals have no exponent.

	// patterns has one for each kind of date or timestamp that an option has given one.
	patterns map[record.Kind]*datepattern.Pattern
}

// losslessJSON is for a value that becomes a json column or a variant.
func losslessJSON() jsonStyle { return jsonStyle{keepsNulls: true, isExact: true} }

// jsonOptions reads the map that may follow the other arguments of from_json or to_json.
func (c *compiler) jsonOptions(rest []*node, compile func(string) (*datepattern.Pattern, error)) jsonStyle {
	style := jsonStyle{patterns: map[record.Kind]*datepattern.Pattern{}}
	if len(rest) == 0 {
		return style
	}
	offset := rest[0].offset
	options, _ := c.constantOf(rest[0], c.mapType(stringType(), stringType()), "the map of options")
	kinds := map[string]record.Kind{"dateformat": record.Date, "timestampformat": record.TimestampTZ, "timestampntzformat": record.Timestamp}
	for _, entry := range elementsOf(options) {
		name := string(record.Row(entry).At(keyField))
		value := record.Row(entry).At(valueField)
		switch setting := strings.ToLower(name + "=" + string(value)); {
		case kinds[strings.ToLower(name)] != 0 && value != nil:
			patternOf := c.datePattern(constant(offset, stringType(), value), compile)
			style.patterns[kinds[strings.ToLower(name)]], _ = patternOf(value) // It has failed the compiler on an error.
		case setting == "ignorenullfields=false":
			style.keepsNulls = true
		case setting != "ignorenullfields=true" && setting != "mode=permissive":
			c.fail(offset, problemf("use only dateFormat, timestampFormat, timestampNTZFormat, ignoreNullFields and the mode PERMISSIVE",
				"the option %s is not supported with this value", quote(name)))
		}
	}
	return style
}
