package iceberg

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	ice "github.com/apache/iceberg-go"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/iceberg/internal/metadata"
	"github.com/varve-cdc/varve/targets/internal/tabledef"
)

// Which tables are Varve's.
//
// Only a table's properties say whose it is, and a catalog may have thousands of others' tables, some of them
// broken. To load them all is slow, and lets any of them stop a flow. To pass over each that fails
// is wrong, since a flow that misses a table of its own neither fences it nor knows how far it has come.
//
// So the progress table has a register of each flow's tables. A name is entered before its table is
// created, or in the same transaction. A start must load the names that are entered for its flow. It also looks at
// the other tables of their namespaces, since a person may have renamed one, and passes over those that fail.
//
// A warehouse of a release that had no register is surveyed whole, once.
const propRegister = "varve.tables"

// register is stored as JSON.
type register struct {
	// Flows has the names of tables by flow and namespace. Those that were set aside are under the flow "".
	Flows map[string]map[string][]string `json:"flows"`

	// Unread are the namespaces that the survey could not read whole.
	Unread []string `json:"unread,omitempty"`
}

// registerIn returns nil where the progress table has none.
func registerIn(progress *bookkeepingTable) (*register, error) {
	if progress.state == nil || progress.state.meta.Properties()[propRegister] == "" {
		return nil, nil
	}
	r := new(register)
	if err := json.Unmarshal([]byte(progress.state.meta.Properties()[propRegister]), r); err != nil {
		return nil, fault.Errorf("table %s: the property %s was changed: %w", progress.def.Name, propRegister, err).
			Fix("unset that property, and Varve makes it anew")
	}
	return r, nil
}

// enter reports whether the name is new.
func (r *register) enter(flow string, name record.Name) bool {
	if slices.Contains(r.Flows[flow][name.Namespace], name.Table) {
		return false
	}
	if r.Flows == nil {
		r.Flows = map[string]map[string][]string{}
	}
	if r.Flows[flow] == nil {
		r.Flows[flow] = map[string][]string{}
	}
	r.Flows[flow][name.Namespace] = append(r.Flows[flow][name.Namespace], name.Table)
	return true
}

func (r *register) update() metadata.Update {
	text, _ := json.Marshal(r) // It has only strings.
	return metadata.SetProperties(ice.Properties{propRegister: string(text)})
}

// entering returns the updates of the progress table that enter some names, which are none if it has them all.
func entering(progress *bookkeepingTable, flow string, names ...record.Name) ([]metadata.Update, error) {
	if len(names) == 0 {
		return nil, nil
	}
	r, err := registerIn(progress)
	if r == nil { // Somebody has unset it, and the next start surveys the catalog.
		return nil, err
	}
	changed := false
	for _, name := range names {
		changed = r.enter(flow, name) || changed
	}
	if !changed {
		return nil, nil
	}
	return []metadata.Update{r.update()}, nil
}

// register commits a name to the register, unless that has it. It fails if the writer has been fenced.
func (w *writer) register(ctx context.Context, name record.Name) (added bool, err error) {
	err = w.target.publishWithBookkeeping(ctx, nil, func(files *fileSet) ([]*change, error) {
		progress, err := w.readProgress(ctx)
		if err != nil {
			return nil, err
		}
		updates, err := entering(progress, w.owner, name)
		if len(updates) == 0 {
			return nil, err
		}
		added = true
		next, err := w.target.stageLedger(ctx, files, progress, progress.rows, updates...)
		return []*change{next}, err
	})
	return added, classify(err)
}

// startRegister returns the update that gives the progress table a register, unless it has one.
func (t *target) startRegister(ctx context.Context, progress *bookkeepingTable) ([]metadata.Update, error) {
	if r, err := registerIn(progress); r != nil || err != nil {
		return nil, err
	}
	where, err := t.scopeOf(ctx, progress, everyFlow)
	if err != nil {
		return nil, err
	}
	tables, unread, err := t.survey(ctx, where)
	if err != nil {
		return nil, err
	}
	r := &register{Unread: unread}
	for _, table := range tables {
		r.enter(table.meta.Properties()[propFlow], table.name)
	}
	return []metadata.Update{r.update()}, nil
}

// scope is where a survey looks.
type scope struct {
	// required are the names that it must load, if the catalog has them.
	required map[record.Name]bool

	// It also looks at the rest of their namespaces, and at these, or else at all.
	namespaces []string
	everywhere bool
}

func everyFlow(string) bool { return true }

// scopeOf returns where the tables of some flows are.
func (t *target) scopeOf(ctx context.Context, progress *bookkeepingTable, wanted func(flow string) bool) (scope, error) {
	r, err := registerIn(progress)
	if err != nil {
		return scope{}, err
	}
	where := scope{required: map[record.Name]bool{}, everywhere: t.holdsCatalog()}
	for _, flow := range progress.flows() {
		if wanted(flow.Flow) {
			for _, name := range flow.Tables {
				where.required[name] = true
			}
		}
	}
	if r == nil {
		// Rows without a register are of an earlier release. Gaps alone are what a dropped progress table leaves.
		gaps, err := t.readBookkeeping(ctx, gapsTable())
		if err != nil {
			return scope{}, err
		}
		where.everywhere = where.everywhere || len(progress.rows)+len(gaps.rows) > 0
		return where, nil
	}
	where.namespaces = r.Unread
	maps.Copy(where.required, r.namesOf(wanted))
	return where, nil
}

// namesOf returns the names that are entered for some flows.
func (r *register) namesOf(wanted func(flow string) bool) map[record.Name]bool {
	names := map[record.Name]bool{}
	for flow, namespaces := range r.Flows {
		if !wanted(flow) {
			continue
		}
		for namespace, tables := range namespaces {
			for _, table := range tables {
				names[record.Name{Namespace: namespace, Table: table}] = true
			}
		}
	}
	return names
}

// surveyed is a table that Varve made.
type surveyed struct {
	name     record.Name
	location string
	meta     *metadata.Table
}

// ownTables returns the tables in the scope of some flows, which may include those of others.
func (t *target) ownTables(ctx context.Context, wanted func(flow string) bool) ([]surveyed, error) {
	progress, err := t.readBookkeeping(ctx, progressTable())
	if err != nil {
		return nil, err
	}
	where, err := t.scopeOf(ctx, progress, wanted)
	if err != nil {
		return nil, err
	}
	tables, _, err := t.survey(ctx, where)
	return tables, err
}

// survey returns Varve's tables, blank ones too and without the bookkeeping, in order of name.
// It also returns the namespaces in which it has passed over something that failed.
func (t *target) survey(ctx context.Context, where scope) (tables []surveyed, unread []string, err error) {
	candidates, unread, err := t.candidates(ctx, where)
	if err != nil {
		return nil, nil, err
	}
	type outcome struct {
		surveyed
		err error
	}
	outcomes, _ := inParallel(slices.SortedFunc(maps.Keys(candidates), tabledef.CompareNames),
		func(name record.Name) (outcome, error) {
			table, err := t.surveyOne(ctx, name, candidates[name])
			return outcome{table, err}, nil
		})
	for _, o := range outcomes {
		switch {
		case o.err != nil && where.required[o.name]:
			return nil, nil, o.err
		case o.err != nil:
			t.log.Debug("passing over a table that cannot be loaded", "table", o.name.String(), "cause", fault.Cause(o.err))
			unread = append(unread, o.name.Namespace)
		case o.meta != nil:
			tables = append(tables, o.surveyed)
		}
	}
	slices.Sort(unread)
	return tables, slices.Compact(unread), ctx.Err()
}

// candidates returns the names in a scope, with their versions where a listing has those.
func (t *target) candidates(ctx context.Context, where scope) (_ map[record.Name]version, unread []string, _ error) {
	candidates := map[record.Name]version{}
	namespaces := slices.Clone(where.namespaces)
	for name := range where.required {
		candidates[name] = version{}
		namespaces = append(namespaces, name.Namespace)
	}
	if where.everywhere {
		all, err := t.catalog.namespaces(ctx)
		if err != nil {
			return nil, nil, err
		}
		namespaces = append(namespaces, all...)
	}
	slices.Sort(namespaces)
	for _, namespace := range slices.Compact(namespaces) {
		if namespace == bookkeepingNamespace {
			continue
		}
		listed, err := t.catalog.list(ctx, namespace)
		if err != nil {
			t.log.Debug("passing over a namespace that cannot be listed", "namespace", namespace, "cause", fault.Cause(err))
			unread = append(unread, namespace)
		}
		maps.Copy(candidates, listed)
	}
	return candidates, unread, nil
}

// surveyOne gives no metadata for a table that is missing, or that Varve did not make.
func (t *target) surveyOne(ctx context.Context, name record.Name, v version) (table surveyed, err error) {
	table.name = name
	if v.location == "" {
		if v, err = t.catalog.find(ctx, name); err != nil {
			return table, err
		}
	}
	table.location = v.location
	table.meta, err = t.ownMetadata(name, v)
	return table, err
}
