package mysql

import (
	"context"
	"maps"
	"slices"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/statement"
	"github.com/varve-cdc/varve/internal/renames"
	"github.com/varve-cdc/varve/record"
)

// A table that is renamed takes its history along, or goes on with that of its new name. It brings along its
// former names, by which the flow finds its options, and the identities of its columns, by which those
// options find a column that was renamed. Until its first copy those are noted with the name that it left,
// since the statement is not read again.

// departure is a table that has left a name, and has no history under its present one.
type departure struct {
	To      record.Name   `json:"to"` // Folded.
	Former  []record.Name `json:"former"`
	Lineage txlog.Lineage `json:"lineage,omitempty"`

	// Left is the last name under which it had a history, if it is known when it left that.
	Left *renames.Predecessor `json:"left,omitempty"`
}

// departureTo returns the table that has noted a departure to a name, and that note's place; or nil.
func (r *run) departureTo(name record.Name) (holder *table, at int) {
	for _, t := range r.tables {
		if at := slices.IndexFunc(t.origin.Departed, func(d departure) bool { return d.To == name }); at >= 0 {
			return t, at
		}
	}
	return nil, -1
}

// replaceDeparture puts some departures in the place of one of a table's.
func (r *run) replaceDeparture(holder *table, at int, with ...departure) error {
	o := holder.origin
	o.Departed = slices.Concat(o.Departed[:at], with, o.Departed[at+1:])
	return r.describe(holder, o)
}

// followRenames follows the tables through one statement, whose names are folded. It precedes the other effects.
func (r *run) followRenames(ctx context.Context, effects []statement.Effect) error {
	if err := r.moveDepartedColumns(effects); err != nil {
		return err
	}
	// What is under each name that the statement has touched so far. Nil is nothing.
	moved := map[record.Name]*departure{}
	for _, e := range effects {
		if e.Kind != statement.Rename && e.Kind != statement.Drop {
			continue
		}
		d, touched := moved[e.Table]
		if !touched {
			var err error
			if d, err = r.takeDeparture(e.Table, effects); err != nil {
				return err
			}
		}
		moved[e.Table] = nil
		if e.Kind == statement.Rename {
			moved[e.To] = d
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(moved), compareNames) {
		if d := moved[name]; d != nil {
			d.To = name
			if err := r.arriveAt(ctx, *d); err != nil {
				return err
			}
		}
	}
	return nil
}

// takeDeparture returns what is known of the table that is leaving a name.
func (r *run) takeDeparture(name record.Name, effects []statement.Effect) (*departure, error) {
	d := &departure{Former: slices.Clone(r.strangers[name].Former), Lineage: r.strangers[name].Lineage}
	delete(r.strangers, name)
	if holder, at := r.departureTo(name); holder != nil {
		d = new(holder.origin.Departed[at])
		if r.emits(holder) {
			if err := r.replaceDeparture(holder, at); err != nil {
				return nil, err
			}
		}
	}
	if t := r.tables[name]; t != nil && t.live && !t.origin.Dropped {
		name = t.name
		d.Former = renames.Merge(name, t.origin.Former, d.Former)
		d.Lineage = t.origin.Lineage.After(t.origin.moves(r.server.fold(name), effects))
		d.Left = nil
		if r.emits(t) {
			d.Left = &renames.Predecessor{Table: name, Until: r.stamp}
		}
	} else if stored, isStored := r.start.Unselected[name]; isStored && d.Left == nil {
		o, err := parseOrigin(name, stored)
		if err != nil {
			return nil, err
		}
		d.Former = renames.Merge(name, o.Former, d.Former)
		d.Lineage = o.Lineage.After(o.moves(name, effects))
		d.Left = &renames.Predecessor{Table: name}
	}
	d.Former = renames.Merge(record.Name{}, d.Former, []record.Name{name})
	return d, nil
}

// arriveAt notes a table under its new name.
func (r *run) arriveAt(ctx context.Context, d departure) error {
	t := r.tables[d.To]
	if t != nil && t.live {
		if !r.emits(t) {
			return nil
		}
		// Its changes are emitted under this name from here on.
		if err := r.takeRenamedColumns(ctx, t, d); err != nil {
			return err
		}
		o := t.origin
		o.Former = renames.Merge(t.name, o.Former, d.Former)
		o.Lineage = o.Lineage.Joined(d.Lineage, func(name string) bool { return o.column(name) == nil })
		if err := r.announce(ctx, map[record.Name][]record.Name{t.name: o.Former}); err != nil {
			return err
		}
		return r.describe(t, o)
	}
	if t != nil && r.snapshot != nil { // It was taken for a new table.
		r.snapshot.spoiled = true
	}
	for _, name := range slices.Backward(d.Former) {
		if holder := r.tables[r.server.fold(name)]; holder != nil && r.emits(holder) {
			o := holder.origin
			o.Departed = append(slices.Clone(o.Departed), d)
			return r.describe(holder, o)
		}
	}
	r.strangers[d.To] = d
	return nil
}

// takeRenamedColumns renames the columns of a history that an arriving table has under other names.
func (r *run) takeRenamedColumns(ctx context.Context, t *table, d departure) error {
	var names []string
	for _, c := range t.origin.Columns {
		names = append(names, c.Name)
	}
	var effects []statement.Effect
	for from, to := range t.origin.Lineage.RenamesIn(d.Lineage, names) {
		effects = append(effects, statement.Effect{Kind: statement.MoveColumn, Table: d.To, Column: from, NewColumn: to})
	}
	if effects == nil {
		return nil
	}
	return r.moveColumns(ctx, t, effects)
}

// moveDepartedColumns applies the renames and drops of one statement to a table that has departed.
func (r *run) moveDepartedColumns(effects []statement.Effect) error {
	moves := map[string]string{}
	var name record.Name
	for _, e := range effects {
		if e.Kind == statement.MoveColumn {
			name = e.Table
			moves[e.Column] = e.NewColumn
		}
	}
	if len(moves) == 0 {
		return nil
	}
	holder, at := r.departureTo(name)
	if holder == nil || !r.emits(holder) {
		return nil
	}
	spelled := map[string]string{}
	for from, to := range moves {
		spelled[holder.origin.spelled(from)] = to
	}
	d := holder.origin.Departed[at]
	d.Lineage = d.Lineage.After(spelled)
	return r.replaceDeparture(holder, at, d)
}

// pastOf returns what is known, from under its other names, of a table that has no history yet.
func (r *run) pastOf(name record.Name) departure {
	d := r.strangers[r.server.fold(name)]
	if holder, at := r.departureTo(r.server.fold(name)); holder != nil {
		d = holder.origin.Departed[at]
	}
	d.Former = renames.Merge(name, r.selection.Former(name), d.Former)
	return d
}

// predecessorAfter returns the history that a table takes along, unless another table has taken the name that it left.
func (r *run) predecessorAfter(d departure) *renames.Predecessor {
	if d.Left == nil {
		return nil
	}
	if old := r.tables[r.server.fold(d.Left.Table)]; old != nil && !old.origin.Dropped {
		return nil
	}
	return d.Left
}

// announceFound tells the flow of the former names of the catalog's tables, before any is copied.
func (r *run) announceFound(ctx context.Context, found []*definition) error {
	former := map[record.Name][]record.Name{}
	for _, d := range found {
		if t := r.tables[r.server.fold(d.name)]; (t == nil || !t.live) && !isShadow(r.selection, d.name) {
			former[d.name] = r.pastOf(d.name).Former
		}
	}
	return r.announce(ctx, former)
}

// announceRecalled does the same for the tables that have a history, before the log is read.
func (r *run) announceRecalled(ctx context.Context) error {
	former := map[record.Name][]record.Name{}
	for _, t := range r.tables {
		former[t.name] = t.origin.Former
	}
	return r.announce(ctx, former)
}

func (r *run) announce(ctx context.Context, former map[record.Name][]record.Name) error {
	restart := false
	for table, names := range former {
		if len(names) == 0 || r.observing {
			continue
		}
		matters, err := r.selection.Renamed(ctx, table, names)
		if err != nil {
			return err
		}
		restart = restart || matters
	}
	if restart {
		return txlog.ErrRenamed
	}
	return nil
}
