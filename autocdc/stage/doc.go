// Package stage is the sink of an Auto CDC flow. It collects a batch of changes, sorts them by key, hands each key's to
// the rule of package autocdc, and commits the resulting edits to a target in step with its own state.
//
// It is exported only for the rest of Varve, and any release may change it.
//
// Start with Stage.Write and Stage.Commit. The files fall into these groups:
//
//   - A batch: stage.go, batch.go, table.go, pending.go and index.go.
//   - A table's columns: options.go, define.go, target_schema.go, layout.go and table_meta.go.
//   - A table's migrations: migrate.go takes them, and rewrite.go and rekey.go apply them to its past.
//   - A database, whose changes come in order: log_changes.go, tally.go and resync.go.
//   - A feed, whose events come in any order: late_events.go explains the method. See also feed*.go, entry.go,
//     version_writer.go, options_version.go and horizon.go.
//   - Commands: import*.go, retain.go, forget*.go and scrub.go.
package stage
