package txlog

import (
	"context"
	"slices"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/record"
)

// WithDefaults returns a selection in which no function is nil.
func WithDefaults(s capture.Selection) capture.Selection {
	if s.Match == nil {
		s.Match = func(record.Name) bool { return true }
	}
	if s.Keys == nil {
		s.Keys = func(record.Name) []string { return nil }
	}
	if s.Keyless == nil {
		s.Keyless = func(record.Name) capture.Keyless { return capture.Skip }
	}
	if s.Ignores == nil {
		s.Ignores = func(record.Name, string) bool { return false }
	}
	if s.Masked == nil {
		s.Masked = func(string) bool { return s.Masks }
	}
	if s.ByName == nil {
		s.ByName = func(record.Name) bool { return false }
	}
	if s.TakesDefaults == nil {
		s.TakesDefaults = func(record.Name) bool { return false }
	}
	if s.Stores == nil {
		s.Stores = func(context.Context, record.Name, string, record.Field) (bool, error) { return false, nil }
	}
	if s.Compared == nil {
		s.Compared = func(record.Name) bool { return false }
	}
	if s.Renamed == nil {
		s.Renamed = func(context.Context, record.Name, []record.Name) (bool, error) { return false, nil }
	}
	if s.Former == nil {
		s.Former = func(record.Name) []record.Name { return nil }
	}
	if s.Protected == nil {
		s.Protected = func(context.Context, []record.Name) ([]record.Name, error) { return nil, nil }
	}
	if s.Conflict == nil {
		s.Conflict = func(_, _ record.Name) *capture.Finding { return nil }
	}
	if s.Merges == nil {
		s.Merges = func(_, _ record.Name) bool { return false }
	}
	if s.Followed == nil {
		s.Followed = func(context.Context) []record.Name { return nil }
	}
	return s
}

// ContainsAll reports whether each of the wanted columns is among some others.
func ContainsAll(columns, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(name string) bool { return !slices.Contains(columns, name) })
}

// SameColumns reports whether two keys have the same columns, in any order.
func SameColumns(a, b []string) bool {
	return len(a) == len(b) && ContainsAll(a, b) && ContainsAll(b, a)
}
