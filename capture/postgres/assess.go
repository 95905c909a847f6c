package postgres

import (
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/internal/txlog"
)

// generatedInLog is the first version whose log can carry generated columns.
const generatedInLog = 18

// assess chooses a table's key, or says why the table cannot be followed. Once a
// table is published, the server rejects every UPDATE and DELETE of it unless it
// can log which row was meant. So nothing is published that has not passed this.
func (s *source) assess(t *catalogTable, pub *publication, version int, chosen []string, policy capture.Keyless) {
	unusable := func(message, fix string, args ...any) {
		t.unusable = &capture.Finding{Message: t.Name.String() + " " + message, Fix: fmt.Sprintf(fix, args...)}
	}
	table := quoteTable(t.Name)
	logsGenerated := pub.logsGenerated(version)

	for _, leaf := range t.Leaves {
		if !leaf.Logged {
			unusable("has unlogged or foreign rows, which are not in the log", "ALTER TABLE %s SET LOGGED;", leaf.Name)
			return
		}
	}
	if hasGarbledName(t) {
		unusable("has a name, or a column with a name, that is not UTF-8", "rename it")
		return
	}
	index := t.chooseIndex(chosen)
	if policy == capture.AlwaysCount {
		index = nil
	}
	switch {
	case index == nil && chosen != nil && len(t.Indexes) > 0:
		unusable("has no unique index on NOT NULL columns that matches keys: ["+strings.Join(chosen, ", ")+"]",
			"create one, or correct `keys`")
		return
	case index == nil:
		var message, fix string
		index, message, fix = t.standInIndex(chosen, policy)
		if index == nil {
			unusable(message, "%s", fix)
			return
		}
	case !index.Immediate:
		unusable("has a deferrable key, which two rows may share inside a transaction",
			"add a unique index that is not deferrable, and ALTER TABLE %s REPLICA IDENTITY USING INDEX it;", table)
		return
	}
	for _, leaf := range t.Leaves {
		if !leaf.Full && !txlog.ContainsAll(leaf.Identity, index.Columns) {
			identity := "FULL"
			if index.Primary {
				identity = "DEFAULT"
			} else if index.Name != "" && !t.Partitioned {
				identity = "USING INDEX " + quote(index.Name)
			}
			t.mayRecover = t.Partitioned
			unusable("has a replica identity that does not hold its key",
				"ALTER TABLE %s REPLICA IDENTITY %s;", leaf.Name, identity)
			return
		}
		for _, column := range t.Columns {
			identifies := slices.Contains(index.Columns, column.Name) || slices.Contains(leaf.Identity, column.Name) ||
				leaf.Full && version >= generatedInLog
			if identifies && column.unlisted {
				unusable(fmt.Sprintf("is identified in the log by the column %q, which the publication's column list lacks",
					column.Name), "%s", s.republish(t))
				return
			}
			if identifies && !column.inLog(logsGenerated) {
				unusable(fmt.Sprintf("is identified in the log by the generated column %q, which is not published",
					column.Name),
					"give %s a key and a replica identity without generated columns", leaf.Name)
				return
			}
		}
	}
	if t.needsFull && t.HasColumnList {
		unusable("has no key, and a column list in the publication, with which REPLICA IDENTITY FULL would make "+
			"its updates fail", "BEGIN; %s %s COMMIT;", fullIdentity(t), s.withoutFilters(t))
		return
	}
	t.keys = index.Columns
}

// chooseIndex returns the index on the chosen columns; or else the replica
// identity's, the primary key's or the oldest, in that order; or nil.
func (t *catalogTable) chooseIndex(chosen []string) *uniqueIndex {
	preferences := []func(uniqueIndex) bool{
		func(x uniqueIndex) bool { return x.Identity },
		func(x uniqueIndex) bool { return x.Immediate }, // the primary key is listed first
		func(uniqueIndex) bool { return true },
	}
	for _, prefer := range preferences {
		for _, index := range t.Indexes {
			if prefer(index) && (chosen == nil || txlog.SameColumns(chosen, index.Columns)) {
				return &index
			}
		}
	}
	return nil
}

// inLog reports whether the log gives the column's values.
func (c catalogColumn) inLog(logsGenerated bool) bool {
	return c.Listed || !c.unlisted && (c.Generated == "" || c.Generated == "s" && logsGenerated)
}
