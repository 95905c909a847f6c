package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/autocdc"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// forget does the job, in an order that is safe to cut short and to repeat. First the record, from
// which on nothing more is stored. Then the state, which could otherwise write the values
// back. Then the tables, and last the files of the state and its checkpoints.
func (r *runner) forget(ctx context.Context) error {
	f := r.asked.Forget
	e := erasure{table: *r.asked.Table, action: actionForget, column: f.Column}
	if f.Allow {
		e.action = actionAllow
	}
	if f.Column == "" {
		var texts []string
		for _, part := range f.Key {
			texts = append(texts, part.Text)
		}
		e.digest = (&autocdc.Forgotten{Table: e.table}).Digest(texts...)
	}
	if err := recordErasure(ctx, r.target, r.flow, e); err != nil || f.Allow {
		return err
	}
	r.Logger.Info("erasing, as asked", "table", e.table.String())
	var leftOver error
	err := r.withState(ctx, func(ctx context.Context) (err error) {
		if leftOver, err = r.eraseTables(ctx, e); err != nil {
			return err
		}
		return r.purgeState(ctx)
	})
	return cmp.Or(err, leftOver)
}

// eraseTables also returns what it had to leave in copies that were set aside.
func (r *runner) eraseTables(ctx context.Context, e erasure) (leftOver, _ error) {
	writer, err := r.target.Acquire(ctx, r.flow.Name)
	if err != nil {
		return nil, err
	}
	eraser, erases := writer.(merge.Eraser)
	if !erases {
		return nil, errors.New("the target cannot erase")
	}
	names, err := r.target.Tables(ctx)
	if err != nil {
		return nil, err
	}
	forgotten, err := forgottenIn(ctx, r.target, r.flow)
	if err != nil {
		return nil, err
	}
	f := r.asked.Forget
	for _, name := range names {
		snapshot, err := r.target.Open(ctx, name)
		if err != nil {
			return nil, err
		}
		var what merge.Erasure
		stored := snapshot.Stored()
		switch source, _ := autocdc.SourceOf(stored); {
		case stored.Flow != r.flow.Name && stored.Flow != "":
			continue
		case autocdc.IsQuarantine(stored) && (stored.Flow != "" || isRetiredQuarantine(r.pipeline, r.flow, name)):
			if what, err = f.inQuarantine(ctx, snapshot, forgotten[e.table]); err != nil {
				return nil, err
			}
		case name == e.table || source == f.Source && name.Namespace == e.table.Namespace && stored.Flow == "":
			if what, err = f.erasureOf(stored); err != nil {
				leftOver = errors.Join(leftOver, err)
				continue
			}
		default:
			continue
		}
		if what.Keys == nil && what.Columns == nil {
			continue
		}
		if stored.Flow != "" {
			if err := autocdc.Scrub(r.store, stored, what); err != nil {
				return nil, err
			}
		}
		if _, err := eraser.Erase(ctx, name, what); err != nil {
			return nil, err
		}
	}
	return leftOver, nil
}

func isRetiredQuarantine(p *spec.Pipeline, flow spec.Flow, name record.Name) bool {
	flow.Quarantine = true
	own := quarantine(p, flow)
	return name.Namespace == own.Namespace && strings.HasPrefix(name.Table, own.Table)
}

// inQuarantine picks the bad records that may be a key's. Any of them may have a column, so for
// that all lose their bytes and their reasons.
func (f *forgetting) inQuarantine(ctx context.Context, table merge.Snapshot, forgotten *autocdc.Forgotten) (what merge.Erasure, _ error) {
	const telling = 6 // bytes of a value, from which it is looked for anywhere in a record
	columns := table.Stored().Columns
	reason, text := record.ColumnIndex(columns, "reason"), record.ColumnIndex(columns, "record")
	if f.Column != "" {
		return merge.Erasure{Columns: []int{reason, text}}, nil
	}
	what.Keys = []record.Row{record.NewRow(record.IntValue(0))} // no record has it; old files go even where a first try took the rows
	err := table.Scan(ctx, merge.Filter{}, func(_ merge.RowID, v merge.Version) error {
		spelled := len(f.Key) == 1 && len(f.Key[0].Text) >= telling && bytes.Contains(v.Row, []byte(f.Key[0].Text))
		if spelled || forgotten.Mentions(v.Row.At(text)) {
			what.Keys = append(what.Keys, record.NewRow(v.Row.At(0)))
		}
		return nil
	})
	return what, err
}

// purgeState destroys what the state no longer holds, in its folder and in its checkpoints.
func (k *keeper) purgeState(ctx context.Context) error {
	if err := k.store.Purge(); err != nil {
		return errors.Join(err, k.closeState())
	}
	if k.checkpoints == nil {
		return nil
	}
	return k.checkpoints.Purge(ctx, k.store)
}

// forget is the same for flows that run together. The table's flow does its part, and then a run
// to the end of the sources empties the outboxes, which may have held the values.
func (r *jobRun) forget(ctx context.Context, attempt func(context.Context) error) error {
	if !r.asked.Forget.Joined {
		if err := r.forgetInTable(ctx); err != nil || r.asked.Forget.Allow {
			return err
		}
	}
	defer func(once bool, asked *request) { r.Once, r.asked = once, asked }(r.Once, r.asked)
	r.Once, r.asked = true, nil
	if err := attempt(ctx); err != nil {
		return fmt.Errorf("the table is clean, and the state that its flow shares is not yet: %w", err)
	}
	for _, s := range r.streams {
		for i, step := range s.Steps {
			if step.AsOfJoin == nil {
				continue
			}
			if _, err := newVersions(r.pipeline, s.Name, i, *step.AsOfJoin, r.store).space.Recover(""); err != nil { // it is read again
				return err
			}
		}
	}
	return r.purgeState(ctx)
}

func (r *jobRun) forgetInTable(ctx context.Context) error {
	writers := r.writers()
	at := slices.IndexFunc(writers, func(f spec.Flow) bool { return f.Name == r.asked.Forget.Flow })
	if at < 0 {
		return fmt.Errorf("the daemon has no flow %s\n  fix: start it again with this pipeline file", r.asked.Forget.Flow)
	}
	p, flow := *r.pipeline, writers[at]
	if at >= len(r.flows) { // behind steps; its state is a feed's, if it has any that the target cannot give back
		p.Sources = map[string]spec.Source{flow.Source: {File: &spec.FileSource{}}}
	}
	writer := runner{pipeline: &p, flow: flow, memory: r.writerMemory(), desk: r.desk, RunOptions: RunOptions{Logger: r.Logger.With("flow", flow.Name)}}
	return writer.holding(ctx, writer.forget)
}
