package expr

import "testing"

func TestSparksRulesHoldInsideItsFormAlone(t *testing.T) {
	for text, want := range map[string]string{
		"spark(7 / 2)": "3.5", "7 / 2": "3", "spark(id / 2) + 7 / 2": "6.5", "spark(price / 3)": "6.663333",
		"spark(concat('a', NULL))": "NULL", "concat('a', NULL)": "a",
		"spark(CAST(price AS int))": "19", "CAST(price AS int)": "20",
		"spark(CAST(1e7 AS string))": "1.0E7", "spark(CAST('2024-03-01' AS timestamp))": "2024-03-01T00:00:00Z",
	} {
		if got, err := evaluate(t, text); err != nil || got != want {
			t.Errorf("%s = %q, %v; want %q", text, got, err, want)
		}
	}
}
