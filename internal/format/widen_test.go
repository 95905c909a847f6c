package format

import (
	"strings"
	"testing"
)

func TestAnInferredColumnWidensOnlyToWhatLosesNothing(t *testing.T) {
	for texts, want := range map[string]string{
		"20|19.99":                          "decimal(38,2) 19.99",
		"20|19.9|0.125|7":                   "decimal(38,3) 7.000",
		"10.50|10.1255":                     "decimal(38,4) 10.1255",
		"20|1.5e-3":                         "decimal(38,4) 0.0015",
		"20|12345678901234567890":           "decimal(38,0) 12345678901234567890",
		"2026-03-04|2026-03-04T10:30:00Z":   "timestamptz 2026-03-04T10:30:00Z",
		"20|0.00000000000000000001":         "bigint refused",
		"20|007":                            "bigint refused",
		"20|1,5":                            "bigint refused",
		"20|twenty":                         "bigint refused",
		"20|NaN":                            "bigint refused",
		"2026-03-04|soon":                   "date refused",
		"20|1" + strings.Repeat("0", 38):    "bigint refused",
		"0.5|12345678901234567890.12345678": "double refused",
	} {
		table := newTable(t, Options{Uses: Uses{Widens: true}})
		got := ""
		for _, fields := range cells(texts) {
			row, err := table.Row(fields)
			own := table.Schema().Columns[0].Type
			got = own.String() + " refused"
			if err == nil {
				got = own.String() + " " + own.Format(row.At(0))
			}
		}
		if got != want {
			t.Errorf("%s gave %s, want %s", texts, got, want)
		}
	}
}

func TestOnlyAGoodRecordWidensAColumnThatIsFreeTo(t *testing.T) {
	table := newTable(t, Options{Uses: Uses{Widens: true, Fixed: []string{"id"}}})
	if _, err := table.Row(object(t, `{"price": 20, "id": 1}`)); err != nil {
		t.Fatal(err)
	}
	before := table.Schema()
	_, err := table.Row(object(t, `{"price": 19.99, "id": 1.5}`))
	if err == nil || !strings.Contains(err.Error(), `column "id"`) {
		t.Errorf("a fixed column gave %v", err)
	}
	row, err := table.Row(object(t, `{"price": 21, "id": 2}`))
	if err != nil || table.Schema() != before || row.At(0).Int() != 21 {
		t.Errorf("after a bad record the columns are %v, and the row is %v: %v", table.Schema().Columns, row, err)
	}
}
