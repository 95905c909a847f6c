package metadata

import (
	"encoding/json"
	"fmt"
)

// Relocated returns the table in another folder. Moved gives the new location of each manifest list and file of
// statistics, or "" for statistics that are to be dropped. The earlier metadata files are forgotten.
func (t *Table) Relocated(folder string, moved func(location string) string) (_ *Table, err error) {
	next := *t
	next.location = folder
	next.metadataLog = nil
	if next.snapshots, err = relocateAll(t.snapshots, "manifest-list", moved); err != nil {
		return nil, err
	}
	if next.statistics, err = relocateAll(t.statistics, "statistics-path", moved); err != nil {
		return nil, err
	}
	if next.partitionStatistics, err = relocateAll(t.partitionStatistics, "statistics-path", moved); err != nil {
		return nil, err
	}
	return &next, next.checkFormat()
}

// relocateAll changes the location that each entry of a list has under a key, and drops those that get none.
func relocateAll[T any](list []verbatim[T], key string, moved func(string) string) ([]verbatim[T], error) {
	var all []verbatim[T]
	for _, entry := range list {
		var fields object
		if err := json.Unmarshal(entry.text, &fields); err != nil {
			return nil, err
		}
		var location string
		if err := fields.take(key, &location); err != nil {
			return nil, err
		}
		location = moved(location)
		if location == "" {
			continue
		}
		fields[key], _ = json.Marshal(location) // It is a string.
		text, err := json.Marshal(fields)
		if err != nil {
			return nil, err
		}
		var relocated verbatim[T]
		if err := relocated.UnmarshalJSON(text); err != nil {
			return nil, fmt.Errorf("%s: %w", location, err)
		}
		all = append(all, relocated)
	}
	return all, nil
}
