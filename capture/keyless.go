package capture

import "github.com/varve-cdc/varve/record"

// Keyless says what becomes of a database's table that has no key, and for which the user chose none.
type Keyless uint8

// The choices.
const (
	Skip   Keyless = iota // it is left out
	Fail                  // the flow stops
	Append                // it is followed, in schemas that have no Keys
)

// OnKeyless applies Keyless.
func (s Selection) OnKeyless(table record.Name) Keyless {
	if s.Keyless == nil {
		return Skip
	}
	return s.Keyless(table)
}

// Omission is a selected table that is not followed.
type Omission struct {
	Table  record.Name
	Reason string // it goes on from the table's name, as "has no primary key" does
	Fix    string
}
