package expr

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

func kind(k record.Kind) record.Type { return record.Type{Kind: k} }

func mustParse(t testing.TB, text string, typ record.Type) record.Value {
	t.Helper()
	if text == "NULL" {
		return nil
	}
	v, err := ParseValue(text, typ)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func sample(t testing.TB) (columns []record.Column, row record.Row) {
	add := func(name string, typ record.Type, text string) {
		columns = append(columns, record.Column{Name: name, Type: typ})
		row = row.Append(mustParse(t, text, typ))
	}
	add("id", kind(record.Int), "7")
	add("big", bigintType(), "9007199254740993")
	add("price", record.Type{Kind: record.Decimal, Precision: 12, Scale: 2}, "19.99")
	add("ratio", kind(record.Float), "0.1")
	add("value", doubleType(), "2.675")
	add("name", stringType(), "Zoë's")
	add("text", stringType(), "")
	add("amount", stringType(), "12.5")
	add("nothing", bigintType(), "NULL")
	add("paid", boolType(), "true")
	add("date", kind(record.Date), "2024-01-31")
	add("time", kind(record.Time), "14:03")
	add("timestamp", kind(record.Timestamp), "1969-12-31 23:00")
	add("__START_AT", kind(record.TimestampTZ), "2024-01-31 12:00")
	add("uuid", kind(record.UUID), "123e4567-e89b-12d3-a456-426614174000")
	add("bytes", kind(record.Binary), "\x00\xff")
	add("tags", arrayType(stringType()), `["a", NULL]`)
	add("meta",
		jsonType(),
		` {"op": "d\u00e9l", "n": 10, "m": 9, "f": 1.5e-12, "id": "007", "gone": true, "none": null, "a.b": "", "end": 1, "End": 2,
		"big": 12345678901234567890123456789012345678901, "at": "2024-01-31T13:00:00+01:00", "tags": ["x", {"k": [5]}], "0": "zero"}`)
	add("source.ts", bigintType(), "3")
	for i, name := range []string{"größe", "Ab", "aB", `odd "name"`, "end", "cast", "interval", "at", "inés"} {
		add(name, bigintType(), fmt.Sprint(i))
	}
	return columns, row
}

var valueCases = map[string]string{
	"1 + 2 * 3 - 4": "3", "10 - 2 - 3": "5", "-7 / 2": "-3", "-7 % 2": "-1", "- -id": "7", "id -- note": "7",
	"0.1 + 0.2": "0.3", "price * 100": "1999.00", "price / 3": "6.663333333", "-2 / 3.0": "-0.666666667",
	"price % 2": "1.99",
	"1e3":       "1000", "1.5e-3": "0.0015", "1e300": "1e+300", "-9223372036854775808": "-9223372036854775808",
	"value * 2":        "5.35",
	"'it''s' || 1 + 2": "it's3", "text || text": "", "name || NULL": "NULL", "NULL": "NULL",
	"bytes || X'01' = x'00ff01'": "true",

	"ID": "7", "__start_at": "2024-01-31T12:00:00Z", "GRÖßE": "0", "Ab": "1", "`aB`": "2", `"odd ""name"""`: "3",
	`"end"`: "4", "cast + interval + at": "18", "inés": "8",

	"big = 9007199254740992.0": "false", "big > 9007199254740992.5": "true",
	"id < 7.000000000000000000000000000000000001": "true",
	"price > id": "true", "price = '19.990'": "true", "price = '19.991'": "false", "id < 99999999999": "true",
	"ratio = 0.1": "true", "ratio > 0.1": "false", "ratio IN (0.1, 2)": "true", "0.1 = ratio": "true",
	"ratio < 1e300": "true",
	"value < 'NaN'": "true", "paid = 't'": "true", `tags = '["a", NULL]'`: "true", "id == 7 and id != 8": "true",
	"date = '2024-01-31'": "true", "date < '2024-01-31 00:01'": "true", "date < __START_AT": "true",
	"time > '9:00'": "true",
	"__START_AT = '2024-01-31 13:00 Europe/Paris'": "true", "uuid = '123E4567-E89B-12D3-A456-426614174000'": "true",
	"timestamp < TIMESTAMP '1970-01-01' AND date >= DATE '2024-01-31'": "true",

	"nothing = NULL": "NULL", "nothing <=> NULL": "true", "id IS DISTINCT FROM nothing": "true", "text IS NULL": "false",
	"nothing > 1 IS NOT TRUE": "true", "NOT id = 8": "true", "id NOT IN (1, NULL)": "NULL", "id IN (7.5, 7.0)": "true",
	"id NOT BETWEEN 1 AND 6 AND paid": "true", "id = 7 OR 1 / (id - 7) = 1": "true",

	"name LIKE 'Zo_''%'": "true", "name LIKE 'zo%'": "false", "name ILIKE 'ZOË%'": "true", "name NOT LIKE '.*'": "true",
	`'a%' LIKE 'a\%'`: "true", "'ab' LIKE 'a!%' ESCAPE '!'": "false", `'a\' LIKE 'a\' ESCAPE ''`: "true",
	"'a\nb' LIKE 'a_b'": "true", "name LIKE name": "true",

	"CASE id WHEN 1 THEN 1.5 WHEN 7 THEN 2 END": "2.0", "CASE WHEN nothing > 1 THEN 'a' END": "NULL",
	"CAST(amount AS decimal(38,9)) > 12": "true", "amount::numeric(3)": "13", "price::int": "20",
	"value::decimal(5,2)":   "2.68",
	"TRY_CAST(name AS int)": "NULL", "try_cast(big AS int)": "NULL", "timestamp::date": "1969-12-31",
	"timestamp::time":          "23:00:00",
	"id::double precision / 2": "3.5", "CAST(DATE '2024-01-01' AS timestamp with time zone)": "2024-01-01T00:00:00Z",
	"paid::int": "1",

	"date + INTERVAL '1 month'": "2024-02-29T00:00:00", "__START_AT - INTERVAL '2' HOUR": "2024-01-31T10:00:00Z",
	"INTERVAL '1.5 days -1h' + date": "2024-02-01T11:00:00", "date + 1": "2024-02-01", "date - DATE '2024-01-01'": "30",
	"timestamp - INTERVAL '1 month'": "1969-11-30T23:00:00", "TIMESTAMP 'infinity' - INTERVAL '1 day'": "infinity",

	"coalesce(nothing, price, 1)": "19.99", "coalesce(NULL, date, '2020-01-01')": "2024-01-31",
	"coalesce(ratio, 0)": "0.1",
	"nullif(id + 0, 7)":  "NULL", "nullif(id, nothing)": "7", "upper(name)": "ZOË'S", "lower(text)": "",
	"length(name)":  "5",
	"length(bytes)": "2", "trim('  ')": "", "trim('xax', 'x')": "a", "substr(name, 3, 1)": "ë",
	"substring(name, 0, 2)": "Z",
	"substr(name, 9)":       "", "abs(-price)": "19.99", "abs(-ratio)": "0.1", "abs(id)": "7", "round(price, 1)": "20.0",
	"round(-2.5)":     "-3",
	"round(value, 2)": "2.68", "round(value * 100, -2)": "300", "round(155, -1)": "160",
	"starts_with(name, 'Zo')": "true",

	"6 < id": "true", "8 <= id": "false", "id < big": "true", "id >= big": "false", "20 > price": "true",
	"7 BETWEEN id AND big": "true",

	"meta.op": "dél", "meta->>'op'": "dél", "META.OP": "dél", `meta."OP"`: "NULL", "meta['a.b']": "",
	"meta.end || meta.End": "12",
	"meta.tags[0]":         "x", "meta->'tags'->1->>'k'": "[5]", "(meta.tags)[1].k[0]": "5", "meta.tags[2]": "NULL",
	"meta[0]":        "NULL",
	"meta.tags['0']": "NULL", "meta.none IS NULL": "true", "meta.op.deeper": "NULL", "meta.op::json": `"d\u00e9l"`,
	"source.ts":  "3",
	"meta.n > 9": "true", "9 < meta.n": "true", "meta.n = 10.0": "true", "meta.f > 0": "true", "meta.f < value": "true",
	"meta.big > big":  "true",
	"meta.n > meta.m": "true", "meta.op > meta.id": "true", "meta.id = 7": "true", "meta.id = '7'": "false",
	"meta.missing = 1":  "NULL",
	"meta.n IN (1, 10)": "true", "meta.n BETWEEN 9 AND 11": "true", "meta.op IN ('a', 'dél')": "true",
	"meta.n::string > '9'": "false",
	"meta.gone":            "true", "meta.gone = TRUE AND meta.gone": "true", "coalesce(meta.none, FALSE)": "false",
	"meta.gone IS TRUE":    "true",
	"meta.at = __START_AT": "true", "meta.at > date": "true", "CAST(meta.n AS bigint) + 1": "11",
	"meta.at::timestamptz":                 "2024-01-31T12:00:00Z",
	"CASE meta.n WHEN 10 THEN meta.op END": "dél", "tags[0]": "a", "tags[1]": "NULL", "tags[999999999999]": "NULL",
	`'{"a": 1}'->>'a'`: "1",

	"now() = now() AND now() > __START_AT": "true",
}

func evaluate(t *testing.T, text string) (string, error) {
	t.Helper()
	columns, row := sample(t)
	e, err := Compile(text, columns)
	if err != nil {
		return "", err
	}
	v, err := e.Eval(row)
	return e.Type().Format(v), err
}

func TestExpressionsGiveTheirValues(t *testing.T) {
	for text, want := range valueCases {
		if got, err := evaluate(t, text); err != nil || got != want {
			t.Errorf("%s = %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestMistakesAreRefusedAtCompileTimeWithAFix(t *testing.T) {
	columns, _ := sample(t)
	for text, want := range map[string]string{
		" ": "is empty", "id =": "ends too soon", "(id = 1": "ends too soon", "id = 1)": `unexpected ")"`,
		"id IN ()":   `unexpected ")"`,
		"id = 1 AND": "ends too soon", "id NOT": "ends too soon", "1 < id < 3": `unexpected "<"`,
		"name = 'a":    "never closed",
		"paid && paid": "AND, OR", "end = 1": `written "end"`, "id = 1x": "as a number", "name 'a'": "operator",
		"\xff":       "UTF-8",
		"pricee > 1": `nearest column is "price"`, `name = "bob"`: "as in 'bob'", `"ID" = 1`: "no column",
		"AB = 1":     `"Ab" or "aB"`,
		"amount > 5": "CAST(amount AS decimal(38,9))", "amount + 1 > 5": "CAST(amount AS",
		"date = 2024-01-31": "single quotes",
		"id":                "must be boolean", "paid AND 1": "must be boolean", "id LIKE '1%'": "CAST(id AS string)",
		"id = 'x'":            "as a number",
		"date = '2024-02-30'": "cannot read", "uuid = 'x'": "cannot read", "bytes = X'0'": "not binary",
		`name LIKE 'a\'`:   "escape",
		"strlen(name) = 1": "length(text)", "abs() = 1": "abs(number)", "round(price, id) = 1": "constant",
		"coalesce(id, date)": "cannot mix",
		"id::money":          "no type", "id::decimal(39,0)": "1 to 38", "date::int": "cannot cast",
		"1 / 0 = 1": "division by zero",
		"id.x":      "json column", "meta.n + 1 > 2": "CAST(", "meta.tags[1.5]": "count from 0", "meta.": "ends too soon",
		"meta->>":          "ends too soon",
		"INTERVAL '1 day'": "interval", "INTERVAL '1 day' IS NULL": "interval", "date + INTERVAL '1 eon'": "as an interval",
		"date + INTERVAL '0.5 months'": "as an interval", "date + INTERVAL '999999999999 days'": "as an interval",
		"id = 1e999999999": "out of range", "id = 1e-999999999": "out of range", "id = " +
			strings.Repeat("9", 500_000): "38 digits",
		strings.Repeat("(", 101) + "paid" + strings.Repeat(")", 101): "nested", strings.Repeat("CASE WHEN ",
			5000): "nested",
		strings.Repeat("NOT ", maxTokens) + "paid": "more than 50000", strings.Repeat(" ", maxLength+1): "limit is",
		strings.Repeat("abs((", 50) + "id +": "ends too soon", strings.Repeat("CAST(", 100) + "id": "ends too soon",
	} {
		_, err := CompilePredicate(text, columns)
		if !fault.IsUsage(err) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "\n  fix: ") ||
			len(err.Error()) > 600 {
			t.Errorf("%.60s: got %.700v; want a short usage error with %q and a fix", text, err, want)
		}
	}
}

func TestAnErrorPointsAtItsPlaceAndHoldsNoControlCharacter(t *testing.T) {
	_, err := evaluate(t, "name = 'é\x1b'\nOR pric > 1")
	want := `there is no column "pric", at character 16
    name = 'é ' OR pric > 1
                   ^
  fix: the nearest column is "price"; text goes in single quotes, as in 'pric'`
	if err == nil || err.Error() != want {
		t.Errorf("got\n%v\nwant\n%s", err, want)
	}
}

func TestARowThatCannotBeComputedIsAnError(t *testing.T) {
	for text, want := range map[string]string{
		"1 / (id - 7)": "division by zero, at character 3", "price % (id - 7)": "by zero", "value / 0": "by zero",
		"big * big": "overflows bigint", "9223372036854775807 + id": "overflows", "-9223372036854775807 - id": "overflows",
		"(-9223372036854775801 - id) / -1": "overflows", "abs(-9223372036854775801 - id)": "overflows",
		"price * 1e37":  "overflows decimal",
		"value * 1e308": "overflows double", "big::int": "out of range", "price::decimal(3,2)": "out of range",
		"name::date":  "cannot read",
		"amount::int": "no fraction", "bytes::string": "UTF-8", "substr(name, 1, -id)": "cannot have",
		"date + big":                    "years",
		"date + INTERVAL '90000 years'": "years", "TRY_CAST(1 / (id - 7) AS int)": "by zero",
		"meta.op > 1": "is not one", "meta.op AND paid": "as boolean", "name.x": "as json",
	} {
		if _, err := evaluate(t, text); err == nil || fault.IsUsage(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v; want %q while evaluating", text, err, want)
		}
	}
}

func TestExpressionsUpToTheLimitsWork(t *testing.T) {
	var list strings.Builder
	for i := range 10_000 {
		fmt.Fprintf(&list, "%d, ", -i)
	}
	for _, text := range []string{
		"id IN (" + list.String() + "7) ",
		"id" + strings.Repeat(" + 1", 10_000) + " = 10007",
		strings.Repeat("(", maxDepth) + "paid" + strings.Repeat(" BETWEEN TRUE AND TRUE)", maxDepth),
		strings.Repeat("abs(nullif(", maxDepth/2) + "-id" + strings.Repeat(", 0))", maxDepth/2) + " = 7",
		"'" + strings.Repeat("a", 2000) + "' NOT LIKE '" + strings.Repeat("%a", 100) + "b'",
	} {
		if got, err := evaluate(t, text); got != "true" || err != nil {
			t.Errorf("%.60s = %s, %v", text, got, err)
		}
	}
}

func TestSimpleConditionsDoNotAllocate(t *testing.T) {
	columns, row := sample(t)
	e, err := CompilePredicate(`id + 1 > 7.5 AND price >= 10 AND price > id AND name <> 'a' AND id IN (1, 7)
		AND ratio = 0.1 AND date BETWEEN '2024-01-01' AND __START_AT AND nothing IS NULL`, columns)
	if err != nil {
		t.Fatal(err)
	}
	allocations := testing.AllocsPerRun(100, func() {
		if holds, err := e.Holds(row); !holds || err != nil {
			t.Fatal(holds, err)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations a row", allocations)
	}
}

func TestNowIsTheInstantOfCompiling(t *testing.T) {
	before := time.Now().Truncate(time.Microsecond)
	text, err := evaluate(t, "now()")
	if got, _ := time.Parse(time.RFC3339Nano, text); err != nil || got.Before(before) || got.After(time.Now()) {
		t.Errorf("now() = %s, %v", text, err)
	}
}

func TestAnExpressionSaysWhichColumnsItReads(t *testing.T) {
	columns, _ := sample(t)
	for text, want := range map[string]string{
		"(BIG)": "1 true [1] false", "big + id + big": "0 false [0 1] false", "1": "0 false [] false",
		"id::bigint": "0 false [0] false",
		"meta.n":     "0 false [17] true", "meta.n::string": "0 false [17] false",
	} {
		e, err := Compile(text, columns)
		if err != nil {
			t.Fatal(err)
		}
		place, only := e.Column()
		if got := fmt.Sprint(place, only, e.Reads(), e.IsPath()); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

// Random conditions on small numbers must agree with Go's own operators, whichever
// side the column is on, and their ranges must never leave out a row that matches.
func TestConditionsAgreeWithAModelAndStayInTheirRanges(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	columns := []record.Column{
		{Name: "i", Type: kind(record.Int)}, {Name: "d", Type: decimalType(1)}, {Name: "f", Type: doubleType()},
		{Name: "j", Type: jsonType()},
	}
	half := func() float64 { return float64(random.IntN(9)-4) / 2 }
	bounded := 0
	for range 2000 {
		i := float64(random.IntN(5) - 2)
		d := half()
		f := half()
		j := half()
		k := half()
		row := record.NewRow(record.IntValue(int64(i)), record.IntValue(int64(d*10)), record.FloatValue(f),
			fmt.Appendf(nil, `{"n": %v}`, j))
		names := []string{"i", "d", "f", "j.n", fmt.Sprint(k), fmt.Sprint(k)}
		values := []float64{i, d, f, j, k, k}
		comparison := func() (string, bool) {
			a := random.IntN(6)
			b := random.IntN(6)
			operator := random.IntN(6)
			x, y := values[a], values[b]
			return names[a] + []string{" < ", " <= ", " = ", " <> ", " >= ", " > "}[operator] + names[b],
				[]bool{x < y, x <= y, x == y, x != y, x >= y, x > y}[operator]
		}
		text, want := comparison()
		for range random.IntN(3) {
			if next, holds := comparison(); random.IntN(2) == 0 {
				text = "(" + text + ") AND " + next
				want = want && holds
			} else {
				text = text + " OR " + next
				want = want || holds
			}
		}
		e, err := CompilePredicate(text, columns)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := e.Holds(row); got != want || err != nil {
			t.Fatalf("%s = %v, %v, for %v", text, got, err, values)
		}
		if checkRanges(t, e, columns, row) {
			bounded++
		}
	}
	if bounded < 50 {
		t.Errorf("only %d rows were held to a range", bounded)
	}
}

func FuzzCompile(f *testing.F) {
	for text := range valueCases {
		f.Add(text)
	}
	for text := range dialectCases {
		f.Add(text)
	}
	columns, row := sample(f)
	f.Fuzz(func(t *testing.T, text string) {
		e, err := Compile(text, columns)
		var v record.Value
		if err == nil {
			v, err = e.Eval(row)
		}
		if err != nil {
			if !strings.Contains(err.Error(), "\n  fix: ") {
				t.Fatalf("no fix in: %v", err)
			}
			return
		}
		if typ := e.Type(); v != nil && typ.Kind != record.Binary {
			if back, err := ParseValue(typ.Format(v), typ); err != nil || !back.Equal(v) {
				t.Fatalf("%s is no valid %s: %v", typ.Format(v), typ, err)
			}
		}
		checkRanges(t, e, columns, row)
	})
}

// checkRanges reports whether the row both matched and was held to a range.
func checkRanges(t *testing.T, e *Expr, columns []record.Column, row record.Row) bool {
	t.Helper()
	if holds, _ := e.Holds(row); !holds {
		return false
	}
	for _, r := range e.Ranges() {
		i := record.ColumnIndex(columns, r.Column)
		typ, v := columns[i].Type, row.At(i)
		if v == nil || typ.Compare(v, r.Min) < 0 || r.Max != nil && typ.Compare(v, r.Max) > 0 {
			t.Fatalf("%s holds for %s = %s, outside [%s, %s]",
				e.text, r.Column, typ.Format(v), typ.Format(r.Min), typ.Format(r.Max))
		}
	}
	return len(e.Ranges()) > 0
}
