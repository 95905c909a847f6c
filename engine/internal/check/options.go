package check

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/engine/internal/selection"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// Options holds a flow's options against the source's tables.
//
// A name that matches nothing is most likely mistyped, and a mistyped exclusion
// would store what was meant to stay out. So it is a problem, until the flow has a
// history: by then the column or table may just have been dropped. A feed
// that declares no columns may yet bring any.
func Options(
	j *plan.Job, w plan.Writer, tables []*record.Schema, committed []stage.Committed,
) (findings []capture.Finding) {
	if len(tables) == 0 {
		return nil
	}
	isFeed := w.Kind.IsFeed()
	severity := capture.Problem
	if len(committed) > 0 || isFeed && (!j.Pipeline.Sources[w.Source].DeclaredColumns || w.Kind == spec.Envelopes) {
		severity = capture.Warning
	}
	fix := "correct it or take it out"
	if !isFeed {
		fix += "; names are case-sensitive"
	}
	columnFix := fix
	if !isFeed && len(committed) > 0 { // to take out a mask or an exclusion would uncover the column
		columnFix = "if the column was renamed, keep this name, which still applies to it; otherwise " + fix
	}
	has := func(table *record.Schema, name string) bool {
		return slices.ContainsFunc(table.Columns, func(c record.Column) bool {
			return c.Name == name || isFeed && strings.EqualFold(c.Name, name)
		})
	}
	unknownColumns := func(options spec.AutoCDC, where string, tables ...*record.Schema) {
		for _, name := range slices.Concat(options.ColumnList, options.ExceptColumnList, options.TrackHistoryColumnList,
			options.TrackHistoryExceptColumnList, slices.Sorted(maps.Keys(options.Mask))) {
			if !slices.ContainsFunc(tables, func(t *record.Schema) bool { return has(t, name) }) {
				findings = append(findings, capture.Finding{Severity: severity,
					Message: fmt.Sprintf("the options name the column %q, which %s", name, where), Fix: columnFix})
			}
		}
	}
	unknownColumns(w.AutoCDC, "none of the flow's tables has", tables...)
	for _, name := range slices.SortedFunc(maps.Keys(w.Tables), func(a, b record.Name) int {
		return strings.Compare(a.String(), b.String())
	}) {
		if at := slices.IndexFunc(tables, func(t *record.Schema) bool { return t.Name == name }); at >= 0 {
			unknownColumns(w.Tables[name], name.String()+" does not have", tables[at])
		} else if !isFeed && w.Selects(name) && !isSkipped(w, name) && !slices.ContainsFunc(tables, wasCalled(w, name)) {
			findings = append(findings, capture.Finding{Severity: severity,
				Message: fmt.Sprintf("`tables` has options for %s, which is not among the tables that can be followed", name),
				Fix: fmt.Sprintf("correct it, or take it out if the table is gone; "+
					"if it was renamed and the flow has not followed that, "+
					"keep it, and give the new name `renamed_from: [%s]` under `tables`", name)})
		}
	}
	for _, table := range tables {
		options, _ := j.Router(w)(table.Name)
		if err := options.Check(table); err != nil {
			findings = append(findings, problem(err))
		}
	}
	return findings
}

// problem turns an error, and the fix that follows its message, into a finding.
func problem(err error) capture.Finding {
	message, fix := fault.Split(err)
	return capture.Finding{Severity: capture.Problem, Message: message, Fix: fix}
}

// Refusal returns the problems among some findings as an error of the pipeline file, or nil.
func Refusal(findings []capture.Finding) error {
	if err := (capture.Report{Findings: findings}).Err(); err != nil {
		return fault.Usage("%w", err)
	}
	return nil
}

// isSkipped reports whether a table's options are there to leave it out, and protect none of its columns.
func isSkipped(w plan.Writer, name record.Name) bool {
	own := w.Tables[name]
	return own.OnKeyless == "skip" && w.AutoCDC.OnKeyless != "skip" && own.ColumnList == nil &&
		len(plan.HiddenColumns(own)) == 0
}

// wasCalled returns the test for the tables that once had a name.
func wasCalled(w plan.Writer, name record.Name) func(*record.Schema) bool {
	return func(table *record.Schema) bool { return slices.Contains(w.Renames.Former(table.Name), name) }
}

// checkNewTables finds the tables at which on_new_table: fail would stop a flow.
func checkNewTables(
	ctx context.Context, j *plan.Job, w plan.Writer, source capture.Source, target merge.Target, tables []*record.Schema,
) (findings []capture.Finding) {
	if w.OnNewTable != "fail" {
		return nil
	}
	own, err := selection.ReadAllowlist(ctx, j, w, source, target)
	if err != nil {
		return []capture.Finding{problem(err)}
	}
	for _, table := range tables {
		if err := own.Refuse(table.Name); err != nil {
			findings = append(findings, problem(err))
		}
	}
	return findings
}
