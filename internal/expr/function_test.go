package expr

import (
	"os"
	"strings"
	"testing"
)

// The digests are the test vectors of RFC 1321, FIPS 180 and RFC 4231.
var functionCases = map[string]string{
	"if(paid, 1, 2.5)": "1.0", "if(nothing > 1, 'a')": "NULL", "greatest(id, nothing, price)": "19.99",
	"least(id, 9, NULL)": "7",
	"try(1 / 0)":         "NULL", "try(name::int)": "NULL", "try_divide(id, id - 7)": "NULL",
	"try_add(big, 9223372036854775807)": "NULL", "try_ln(0)": "NULL",
	"floor(-price)": "-20", "ceil(price)": "20", "ceil(-price)": "-19", "floor(value)": "2", "sign(-price)": "-1",
	"power(2, 10)": "1024", "mod(id, 4)": "3",

	"ltrim('  a ')": "a ", "rtrim('a..', '.')": "a", "left(name, 3)": "Zoë", "left(name, -2)": "Zoë",
	"right(name, 3)": "ë's", "right(name, -2)": "ë's", "right(name, 0)": "",
	"lpad('7', 4, 'äb')": "äbä7", "rpad(name, 3)": "Zoë", "concat(id, NULL, 'a')": "7a",
	"concat_ws('-', id, nothing, text, 'a')": "7--a", "concat_ws(NULL, 'a')": "NULL",
	"replace(name, 'ë', 'e')": "Zoe's", "split_part('a@b', '@', -1)": "b", "split_part('a@b', '@', 3)": "",
	"strpos(name, 's')": "5", "ends_with(name, 's')": "true",
	"regexp_like(name, '^z')": "false", "regexp_extract('a12', '[a-z](\\d+)')": "12", "regexp_extract('a', 'b')": "NULL",
	"regexp_replace('a1 b2', '(\\w)(\\d)', '$2x$1$$')": "1xa$ 2xb$",
	"md5('abc')":    "900150983cd24fb0d6963f7d28e17f72",
	"sha256('abc')": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", "sha256(nothing)": "NULL",
	"hmac_sha256('what do ya want for nothing?', 'Jefe')": "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",

	"json_value(meta, '$.tags[1].k[0]')": "5", "json_value(meta, '$[''a.b'']')": "", "array_length(tags)": "2",
	"array_length(meta.tags)": "2", "array_length(meta)": "NULL",

	"extract(year FROM timestamp)": "1969", "date_part('isodow', date)": "3", "hour(meta.at)": "12",
	"EXTRACT(EPOCH FROM timestamp)": "-3600",
	"date_trunc('week', date)":      "2024-01-29T00:00:00", "date_trunc('day', timestamp)": "1969-12-31T00:00:00",
	"date_trunc('quarter', TIMESTAMPTZ '2024-06-30 12:00')": "2024-04-01T00:00:00Z",
	"date_add('month', id - 6, date)":                       "2024-02-29T00:00:00",
	"date_diff('month', date, '2024-03-30')":                "1",
	"date_diff('hour', __START_AT, date)":                   "-12",
	"timezone('Europe/Paris', __START_AT)":                  "2024-01-31T13:00:00",
	"timezone('Europe/Paris', timestamp)":                   "1969-12-31T22:00:00Z",
	"strftime(__START_AT, '%d.%m.%Y 1 %H%%')":               "31.01.2024 1 12%",
	"timestamp_millis(1500)":                                "1970-01-01T00:00:01.5Z",
	"timestamp_seconds(meta.n)":                             "1970-01-01T00:00:10Z", "unix_millis(timestamp)": "-3600000",

	"'1969-12-31 23:59:59.999999999'::timestamp_ns::timestamp":            "1969-12-31T23:59:59.999999",
	"'1969-12-31 23:59:59.999999999'::timestamp_ns::date":                 "1969-12-31",
	"'2024-01-31 13:00:00.000000001+01'::timestamptz_ns > __START_AT":     "true",
	"__START_AT::timestamp_ns = __START_AT":                               "true",
	"date::timestamp_ns < '9999-12-31'":                                   "true",
	"__START_AT::timestamp_ns IN (date, __START_AT, '9999-12-31')":        "true",
	"coalesce(timestamp::timestamp_ns, __START_AT)":                       "1969-12-31T23:00:00Z",
	"'2024-01-31 0:00:00.123456789'::timestamp_ns + INTERVAL '1 month'":   "2024-02-29T00:00:00.123456789",
	"try_cast('2300-01-01' AS timestamp_ns)":                              "NULL",
	"date_add('day', -1, '1969-01-02 0:00:00.000000001'::timestamptz_ns)": "1969-01-01T00:00:00.000000001Z",
	"hour(timestamp::timestamp_ns)":                                       "23",
	"timezone('+01:00', '2024-01-01 0:00:00.000000001'::timestamptz_ns)":  "2024-01-01T01:00:00.000000001",
	"date_trunc('day', timestamp::timestamp_ns)":                          "1969-12-31T00:00:00",
	"date_diff('second', '2024-01-01 0:00:00.000000002'::timestamp_ns, " +
		"'2024-01-01 0:00:01.000000001'::timestamp_ns)": "0",
}

func TestFunctions(t *testing.T) {
	columns, row := sample(t)
	for text, want := range functionCases {
		e, err := Compile(text, columns)
		if err != nil {
			t.Errorf("%s: %v", text, err)
		} else if v, err := e.Eval(row); err != nil || e.Type().Format(v) != want {
			t.Errorf("%s = %s, %v; want %s", text, e.Type().Format(v), err, want)
		}
	}
}

func TestFunctionsRefuseBadArguments(t *testing.T) {
	columns, _ := sample(t)
	for text, want := range map[string]string{
		"regexp_like(name, '(')": "RE2", "date_trunc('eon', date)": "not a unit", "year(id)": "a date or timestamp",
		"try_sqrt(name)":       "a number",
		"strftime(date, '%Q')": "not a format", "timezone('EST', date)": "not a time zone",
		"json_value(meta, 'a')":  "not a JSON path",
		"lpad('a', 99999999999)": "longer than", "sqrt(-1)": "no finite result", "timestamp_seconds(1e15)": "out of range",
	} {
		if _, err := Compile(text, columns); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestManualNamesEveryFunction(t *testing.T) {
	var manual []byte
	for _, path := range []string{"../../docs/expressions.md", "../../docs/functions.md"} {
		page, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		manual = append(manual, page...)
	}
	for name := range functions() {
		if !strings.Contains(string(manual), "`"+name+"(") && !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("the manual lacks %s", name)
		}
	}
}
