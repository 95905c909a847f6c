package expr

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/varve-cdc/varve/record"
)

// sparkEncodingFunctions go between bytes and text, and take URLs apart.
func sparkEncodingFunctions() functionList {
	text := stringType()
	return functionList{
		"hex":               {"value", (*compiler).hex},
		"unhex":             {"text", lenient(sparkTyped("t", binaryType(), fromHex))},
		"base64":            {"binary", sparkTyped("b", text, toBase64)},
		"unbase64":          {"text", sparkTyped("t", binaryType(), fromBase64)},
		"to_binary":         {"text [, 'format']", (*compiler).toBinary},
		"try_to_binary":     {"text [, 'format']", lenient((*compiler).toBinary)},
		"encode":            {"text, 'charset'", (*compiler).encode},
		"decode":            {"value, search, ...", (*compiler).decode},
		"url_encode":        {"text", sparkTyped("t", text, urlEncode)},
		"url_decode":        {"text", sparkTyped("t", text, urlDecode)},
		"try_url_decode":    {"text", lenient(sparkTyped("t", text, urlDecode))},
		"parse_url":         {"url, part [, key]", (*compiler).parseURL},
		"try_parse_url":     {"url, part [, key]", lenient((*compiler).parseURL)},
		"is_valid_utf8":     {"text", ofBytes(boolType(), isValidUTF8)},
		"validate_utf8":     {"text", ofBytes(text, validateUTF8)},
		"try_validate_utf8": {"text", lenient(ofBytes(text, validateUTF8))},
	}
}

func (c *compiler) hex(offset int, arguments []*node) *node {
	if isNumber(arguments[0].typ) {
		return c.strict(offset, stringType(), c.coerced("l", arguments), func(v []record.Value) (record.Value, error) {
			return fmt.Appendf(nil, "%X", uint64(v[0].Int())), nil
		})
	}
	return ofBytes(stringType(), func(v []record.Value) (record.Value, error) {
		return textResult(strings.ToUpper(hex.EncodeToString(v[0])))
	})(c, offset, arguments)
}

func fromHex(v []record.Value) (record.Value, error) {
	decoded, err := hex.DecodeString(strings.Repeat("0", len(v[0])%2) + string(v[0]))
	if err != nil {
		return nil, unreadable(string(v[0]), "hexadecimal", "00ff")
	}
	return present(decoded), nil
}

// toBase64 breaks its lines, as MIME does.
func toBase64(v []record.Value) (record.Value, error) {
	const bytesPerLine = 57
	var lines []string
	for line := range slices.Chunk(v[0], bytesPerLine) {
		lines = append(lines, base64.StdEncoding.EncodeToString(line))
	}
	return textResult(strings.Join(lines, "\r\n"))
}

func isBase64(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '+' || r == '/' || r == '='
}

// fromBase64 passes over the characters that are not of the alphabet, and needs no padding.
func fromBase64(v []record.Value) (record.Value, error) {
	text := strings.Join(strings.FieldsFunc(string(v[0]), func(r rune) bool { return !isBase64(r) }), "")
	alphabet := base64.RawStdEncoding
	if strings.Contains(text, "=") {
		alphabet = base64.StdEncoding
	}
	decoded, err := alphabet.DecodeString(text)
	if err != nil {
		return nil, unreadable(string(v[0]), "base64", "dmFydmU=")
	}
	return present(decoded), nil
}

// fromStrictBase64 passes over white space alone.
func fromStrictBase64(v []record.Value) (record.Value, error) {
	if strings.ContainsFunc(strings.Join(strings.Fields(string(v[0])), ""), func(r rune) bool { return !isBase64(r) }) {
		return nil, unreadable(string(v[0]), "base64", "dmFydmU=")
	}
	return fromBase64(v)
}

func (c *compiler) toBinary(offset int, arguments []*node) *node {
	format := "hex"
	if len(arguments) == 2 {
		format = strings.ToLower(c.constantText(arguments[1], "the format"))
	}
	text := c.text(arguments[0])
	switch format {
	case "hex":
		return c.strict(offset, binaryType(), []*node{text}, fromHex)
	case "base64":
		return c.strict(offset, binaryType(), []*node{text}, fromStrictBase64)
	case "utf-8", "utf8":
		return c.cast(text, binaryType())
	default:
		return c.fail(offset, problemf("write 'hex', 'base64' or 'utf-8'", "there is no format %s", quote(format)))
	}
}

func (c *compiler) charset(n *node) encoding.Encoding {
	name := c.constantText(n, "the charset")
	switch strings.ToUpper(name) {
	case "UTF-8":
	case "ISO-8859-1":
		return charmap.ISO8859_1
	case "UTF-16BE":
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case "UTF-16LE":
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	default:
		c.fail(n.offset, problemf("write 'UTF-8', 'ISO-8859-1', 'UTF-16BE' or 'UTF-16LE'", "the charset %s is not supported", quote(name)))
	}
	return unicode.UTF8
}

func (c *compiler) encode(offset int, arguments []*node) *node {
	encoder := c.charset(arguments[1]).NewEncoder()
	return c.strict(offset, binaryType(), c.coerced("t", arguments[:1]), func(v []record.Value) (record.Value, error) {
		encoded, err := encoder.Bytes(v[0])
		if err != nil {
			return nil, problemf("use 'UTF-8'", "%s has a character that the charset lacks", quote(string(v[0])))
		}
		return present(encoded), nil
	})
}

// decode is two functions: with two arguments it reads bytes in a charset.
func (c *compiler) decode(offset int, arguments []*node) *node {
	if len(arguments) > 2 {
		return c.decodeByCase(offset, arguments)
	}
	charset := c.charset(arguments[1])
	decoder := charset.NewDecoder()
	encoder := charset.NewEncoder()
	return c.strict(offset, stringType(), c.coerced("b", arguments[:1]), func(v []record.Value) (record.Value, error) {
		text, _ := decoder.Bytes(v[0]) // It replaces what it cannot read, which the way back shows.
		if back, err := encoder.Bytes(text); err != nil || !bytes.Equal(back, v[0]) {
			return nil, problemf("give the charset that they are in", "the bytes are not text in this charset")
		}
		return present(text), nil
	})
}

// formEscapes turns Go's escapes for a form into Java's.
var formEscapes = strings.NewReplacer("%2A", "*", "~", "%7E")

func urlEncode(v []record.Value) (record.Value, error) {
	return textResult(formEscapes.Replace(url.QueryEscape(string(v[0]))))
}

func urlDecode(v []record.Value) (record.Value, error) {
	text, err := url.QueryUnescape(string(v[0]))
	if err != nil {
		return nil, unreadable(string(v[0]), "a part of a URL", "a+b%2Fc")
	}
	return validText([]byte(text))
}

// ofBytes makes a function that takes binary as it is, and anything else as text.
func ofBytes(gives record.Type, apply kernel) builder {
	return textOrBinary(sparkTyped("t", gives, apply), sparkTyped("b", gives, apply))
}

func isValidUTF8(v []record.Value) (record.Value, error) { return boolResult(utf8.Valid(v[0])) }

func validateUTF8(v []record.Value) (record.Value, error) {
	return ParseValue(string(v[0]), stringType())
}
