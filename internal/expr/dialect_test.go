package expr

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/varve-cdc/varve/record"
)

// dialectCases are over the columns of sample. Each gives a value, and the type of its column.
var dialectCases = map[string]string{
	"spark(7 / 2)":               "3.5 double",
	"spark(id / 2) + 7 / 2":      "6.5 double",
	"spark(price / 3)":           "6.663333 decimal(16,6)",
	"spark(concat(name, NULL))":  "NULL string",
	"spark(CAST(price AS int))":  "19 int",
	"spark(amount > 12.25)":      "true boolean",
	"spark(amount * 2D)":         "25 double",
	"spark(`ID` + 1Y)":           "8 int",
	"spark(CAST(id AS tinyint))": "7 int",
	"spark(NULL)":                "NULL string",
	"spark(substr(uuid, 1, 4))":  "123e string",
	"spark(tags[id - 7])":        "a string",
	"spark(meta.n > 9)":          "true boolean",
	"spark(upper(meta.op))":      "DÉL string",
	"spark(meta:tags[1].k)":      "[5] json",
	"spark(interval + at)":       "13 bigint",
	"spark(year(date) DIV 100)":  "20 bigint",

	"spark(date + INTERVAL 1 MONTH)":                    "2024-02-29 date",
	"spark(CAST(timestamp AS timestamp))":               "1969-12-31T23:00:00Z timestamptz",
	"spark(struct(id, nothing, __START_AT AS at))":      `{"id":7,"nothing":null,"at":"2024-01-31T12:00:00Z"} json`,
	"spark(array(map('k', 1.50)))":                      `[{"k":1.50}] json`,
	"spark(from_json(meta, 'tags ARRAY<STRING>').tags)": `["x", "{\"k\":[5]}"] array<string>`,
	"spark(transform(sequence(1Y, 2Y), id -> id))":      "[1, 2] array<int>",

	// Outside spark(...), Spark's functions and operators meet Varve's rules.
	"nvl(nothing, 7 / 2)":                       "3 bigint",
	"transform(array(7), x -> x / 2)":           "[3] array<bigint>",
	"map_keys(str_to_map('a:1'))":               `["a"] array<string>`,
	"from_json(meta, 'n INT').n":                "10 string",
	"try_to_date(name, 'yyyy')":                 "NULL date",
	"date_format(date + INTERVAL 1 DAY, 'MMM')": "Feb string",
	"split(name, 'ë')[1]":                       "'s string",
	"tags[id]":                                  "NULL string",
	"name RLIKE '^Z' AND ! (id & 8 = 8)":        "true boolean",
	"trim(LEADING 'Z' FROM name)":               "oë's string",
	"substring(name FROM 2 FOR 1)":              "o string",
	"date_add(day, 1, date)":                    "2024-02-01T00:00:00 timestamp",
}

func TestEachDialectHoldsInItsOwnPlace(t *testing.T) {
	columns, row := sample(t)
	for text, want := range dialectCases {
		e, err := Compile(text, columns)
		if err != nil {
			t.Errorf("%s: %v", text, err)
			continue
		}
		v, err := e.Eval(row)
		if got := e.Type().Format(v) + " " + e.Type().String(); err != nil || got != want {
			t.Errorf("%s = %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestWhatCannotHaveSparksMeaningIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"name RLIKE 'a(?=b)'":                                    "look-around",
		`name RLIKE '(a)\1'`:                                     `\1 is not supported`,
		"name RLIKE 'a*+'":                                       "cannot use the pattern",
		"name RLIKE '[a-z&&[^b]]'":                               "class inside a class",
		"name RLIKE '(?m)^a'":                                    "flags",
		"name RLIKE '(?i)é'":                                     "ASCII",
		"name RLIKE 'a$\\n'":                                     "only at the end",
		"name RLIKE '(a|)+'":                                     "may be empty",
		"'\u212a' RLIKE '(?i)k'":                                 "Kelvin",
		"date_format(date, 'YYYY')":                              "the letter Y",
		"try_to_timestamp(name, 'EEE')":                          "not read",
		"TRY_CAST('12:00' AS timestamp)":                         "today's",
		"TRY_CAST('80000-01-01' AS date)":                        "years",
		"TRY_CAST(bytes AS string)":                              "UTF-8",
		"from_json('{''a'': 1}', 'a INT')":                       "single quotes",
		"from_json(meta, 'a MONEY')":                             "at character 23",
		"get_json_object(meta, '$.tags[*]')":                     "wildcard",
		"date - DATE '2024-01-01'":                               "datediff",
		"CAST(date AS variant)":                                  "cannot cast",
		"CAST(parse_json(meta) AS ARRAY<MAP<INT, INT>>)":         "cannot cast",
		"from_json(meta, 'a INT', map('mode', 'FAILFAST'))":      "not supported",
		"size(meta)":                                             "from_json",
		"meta.n + 1":                                             "CAST(",
		"rand(1)":                                                "wrong number",
		"strpos(name, 'a')":                                      "instr(text, part)",
		"sha256(name)":                                           "sha2(value, 256)",
		"try_upper(name)":                                        "lists the functions",
		"id::timestamptz":                                        "no type",
		"upper(name FROM 1)":                                     "not written this way",
		"upper(name AS n)":                                       "takes no AS",
		"transform(tags, (a, b, c) -> a)":                        "not the lambda",
		"sequence(1, big)":                                       "longer than",
		"repeat(name, 2147483647)":                               "longer than",
		"array_insert(tags, 2147483647, 'a')":                    "longer than",
		"aggregate(sequence(1, 99), 'a', (a, x) -> a || a)":      "longer than",
		"CAST(NULL AS " + strings.Repeat("array<", 200) + "int)": "nested",
	} {
		_, err := evaluate(t, "spark("+text+")")
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "\n  fix: ") {
			t.Errorf("%.80s: got %v; want %q and a fix", text, err, want)
		}
	}
}

func TestAColumnInSparksDialectIsStillThatColumn(t *testing.T) {
	columns, _ := sample(t)
	e, err := Compile("spark(`big`)", columns)
	if err != nil {
		t.Fatal(err)
	}
	if place, only := e.Column(); place != 1 || !only {
		t.Errorf("got column %d, %v", place, only)
	}
}

func TestNamesAreColumnsAndNothingElse(t *testing.T) {
	for text, want := range map[string]string{
		"spark(`a b`)": "[a b] true", "a": "[a] true", "spark(a) + 1": "[a] false", "spark(-a)": "[a] false",
		"spark(a NOT RLIKE b AND c DIV 2 IS UNKNOWN)":                        "[a b c] false",
		"spark(a + INTERVAL 2 DAYS 1 HOUR > CURRENT_DATE)":                   "[a] false",
		"spark(trim(BOTH a FROM b) || substring(c FROM 1 FOR d))":            "[a b c d] false",
		"spark(timestampadd(HOUR, n, DATE '2024-01-01') = datediff(day, b))": "[n day b] false",
		"spark(transform(a, (x, i) -> x.f + i + b)[x])":                      "[a b x] false",
		"spark(CAST(a AS MAP<STRING, STRUCT<f: INT>>)['k'].f)":               "[a] false",
		"spark(struct(v:key AS f, extract(YEAR FROM d), position(a IN b)))":  "[v d a b] false",
		"div + rlike + both + interval + current_date":                       "[div rlike both interval current_date] false",
	} {
		if got := fmt.Sprint(Names(text)); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestEveryFunctionOfTheClockOrOfChanceIsKnown(t *testing.T) {
	for text, want := range map[string]bool{
		"spark(CURRENT_DATE) AS d": true, "spark(current_timestamp)": true, "try_now()": true, "spark(unix_timestamp())": true,
		"uuid()": true, "spark(rand() < 0.5)": true, "localtimestamp()": true, "curdate()": true,
		"spark(unix_timestamp(at))": false, "spark(uuid)": false, "current_date": false, "spark('now()')": false,
	} {
		if UsesClock(text) != want {
			t.Errorf("UsesClock(%s) is not %v", text, want)
		}
	}
}

func TestSparksClockMovesOnBetweenRows(t *testing.T) {
	e, err := Compile("spark(current_timestamp)", nil)
	if err != nil {
		t.Fatal(err)
	}
	compiled := time.Now().UnixMicro()
	for time.Now().UnixMicro() == compiled {
		continue
	}
	if v, err := e.Eval(nil); err != nil || v.Int() <= compiled {
		t.Errorf("got %s, %v", e.Type().Format(v), err)
	}
}

func TestTheStringsOfEachOfSparksHashesAreConcealed(t *testing.T) {
	for names := range sparkHashFunctions() {
		for name := range strings.FieldsSeq(names) {
			if shown := Conceal("spark(" + name + "(email || 'salt'))"); strings.Contains(shown, "salt") {
				t.Errorf("%s is shown", shown)
			}
		}
	}
}

func TestAnEquivalentIsAFunctionOfBothDialects(t *testing.T) {
	for name, equivalent := range equivalents {
		if functions()[equivalent].spark.build == nil || functions()[name].spark.build != nil {
			t.Errorf("%s cannot suggest %s", name, equivalent)
		}
	}
}

// Every function meets every mix of a few arguments. It may refuse them, but what it gives must be a value of its type.
func TestNoArgumentsBreakAFunction(t *testing.T) {
	columns, row := sample(t)
	c := &compiler{columns: columns, dialect: sparkDialect}
	var arguments []*node
	for _, text := range []string{
		"NULL", "nothing", "id", "-2147483648", "price", "value", "text", "name", "'a INT'", "date", "tags", "array()", "bytes",
		"meta", "map(1, id)", "struct(id)", "INTERVAL 1 DAY", "parse_json(meta)",
	} {
		tree, err := parse(text)
		if err != nil {
			t.Fatal(err)
		}
		arguments = append(arguments, c.expression(tree))
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, name := range slices.Sorted(maps.Keys(functions())) {
		f := functions()[name].spark
		for trial := range 400 {
			chosen := make([]*node, trial%8)
			if f.build == nil || !f.takesCount(len(chosen)) {
				continue
			}
			for i := range chosen {
				chosen[i] = new(*arguments[random.IntN(len(arguments))])
			}
			c.err = nil
			checkCall(t, c, name, chosen, row)
		}
	}
}

func checkCall(t *testing.T, c *compiler, name string, arguments []*node, row record.Row) {
	call := name + " of"
	for _, n := range arguments {
		call += " " + n.describe() + ","
	}
	defer func() {
		if failure := recover(); failure != nil {
			t.Errorf("%s panics: %v\n%s", call, failure, debug.Stack())
		}
	}()
	n := c.exported(functions()[name].spark.build(c, 0, arguments))
	if c.err != nil {
		return
	}
	v, _ := n.eval(row)
	if v == nil || innermost(n.typ).Kind == record.Binary || innermost(n.typ).Kind == record.JSON && n.typ.Kind == record.Array {
		return
	}
	if back, err := ParseValue(n.typ.Format(v), n.typ); err != nil || n.typ.Compare(back, v) != 0 {
		t.Errorf("%s gives %s, which is no %s: %v", call, n.typ.Format(v), n.typ, err)
	}
}
