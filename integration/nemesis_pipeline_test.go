package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/record"
)

// drawnView is a flow with steps, and the SQL that gives the same rows.
type drawnView struct {
	name, from string
	steps      []string
	sql        string
	columns    []string
	numbers    []string // those of the columns that are numbers
	uniqueID   bool     // no two rows have one id

	autoCDC string   // the flow's option; empty where only its current rows are kept
	targets []string // those that it is written to
}

// drawnPipeline is a pipeline over the nemesis' tables.
type drawnPipeline struct {
	trigger, memory string
	shrunken        bool

	// source has more options for the database. With shrunken thresholds, a rate has the larger tables copied in parts.
	source string

	// poison is the cost at which the first view fails. No order has had it yet.
	poison int

	// histories has the targets of each flow that keeps every table as it is.
	histories [][]string
	views     []drawnView
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func drawTargets(random *rand.Rand) []string {
	return pick(random, []string{"lake"}, []string{"file"}, []string{"lake", "file"}, []string{"lake", "server"},
		[]string{"file", "server"})
}

// fragileStep lets every order through, but fails at one whose cost is the pipeline's poison.
const fragileStep = `where: "cost IS NULL OR 100 / (cost - POISON) < 1000"`

// drawPipeline gives most pipelines some views. One in eight is a single flow with one destination, which has no graph.
func drawPipeline(random *rand.Rand) drawnPipeline {
	p := drawnPipeline{
		trigger:  pick(random, "real-time", "20ms", "150ms"),
		memory:   pick(random, "128MiB", "128MiB", "1GiB"),
		shrunken: random.IntN(5) > 0,
		poison:   100,
	}
	p.source = pick(random, "", "copy_rate: 20MiB", "copy_rate: 40MiB")
	switch random.IntN(8) {
	case 0:
		p.histories = [][]string{{pick(random, "lake", "file")}}
		return p
	case 1:
		p.histories = [][]string{{"lake"}, {"file", "server"}}
	case 2, 3, 4:
		p.histories = [][]string{drawTargets(random)}
	}
	for i := range 2 + random.IntN(3) {
		view := drawView(random)
		if i > 0 && random.IntN(3) == 0 {
			view = drawViewOf(random, pick(random, p.views...))
		}
		if i == 0 {
			view.steps = slices.Insert(view.steps, 1, fragileStep)
		}
		view.name = fmt.Sprint("v", i)
		view.targets = drawTargets(random)
		if random.IntN(5) > 0 {
			view.autoCDC = "auto_cdc: {}, "
		}
		if view.uniqueID && random.IntN(2) == 0 {
			view.autoCDC = "auto_cdc: {keys: [id]}, "
		}
		p.views = append(p.views, view)
	}
	return p
}

func drawView(random *rand.Rand) drawnView {
	v := drawnView{
		from: "db.NS.orders", steps: []string{"select: [id, who, cost, length(note) AS size]"},
		sql:     "SELECT id, who, cost, length(note) AS size FROM orders",
		columns: []string{"id", "who", "cost", "size"}, uniqueID: true,
	}
	v.numbers = v.columns
	if random.IntN(2) == 0 {
		v.where(random)
	}
	if random.IntN(6) == 0 {
		v.dedupe()
	}
	if random.IntN(4) > 0 {
		v.join(pick(random, "inner", "left", "left", "right", "full"))
	}
	if random.IntN(2) == 0 {
		v.aggregate(random)
	}
	return v
}

func drawViewOf(random *rand.Rand, other drawnView) drawnView {
	v := drawnView{
		from: other.name, sql: other.sql, columns: other.columns, numbers: other.numbers, uniqueID: other.uniqueID,
	}
	if random.IntN(2) == 0 {
		v.where(random)
	} else {
		v.aggregate(random)
	}
	return v
}

func (v *drawnView) where(random *rand.Rand) {
	column := pick(random, v.numbers...)
	condition := fmt.Sprintf("%s %% 3 <> %d OR %[1]s IS NULL", column, random.IntN(3))
	v.steps = append(v.steps, fmt.Sprintf("where: %q", condition))
	v.sql = fmt.Sprintf("SELECT * FROM (%s) t WHERE %s", v.sql, condition)
}

func (v *drawnView) dedupe() {
	v.steps = append(v.steps, "dedupe: {keys: [who]}")
	v.sql = fmt.Sprintf("SELECT * FROM (%s) t WHERE id IN (SELECT min(id) FROM (%[1]s) firsts GROUP BY who)", v.sql)
}

// join spells a full join as a union, since MySQL has none.
func (v *drawnView) join(kind string) {
	v.steps = append(v.steps, "join: {with: db.NS.users, keys: [who], type: "+kind+"}",
		"select: [id, who, cost, size, region]")
	joined := func(kind string) string {
		return fmt.Sprintf("SELECT id, coalesce(t.who, u.who) AS who, cost, size, "+
			"region FROM (%s) t %s JOIN users u ON t.who = u.who", v.sql, kind)
	}
	if kind == "full" {
		v.sql = joined("left") + " UNION ALL " + joined("right") + " WHERE id IS NULL"
	} else {
		v.sql = joined(kind)
	}
	v.columns = append(slices.Clip(v.columns), "region")
	v.uniqueID = kind == "inner" || kind == "left"
}

// aggregate groups by columns that may be NULL, or by none.
func (v *drawnView) aggregate(random *rand.Rand) {
	depth := strings.Count(v.sql, " AS n")
	groups := slices.DeleteFunc(slices.Clone(v.columns), func(column string) bool { return column == "id" })
	random.Shuffle(len(groups), func(i, j int) { groups[i], groups[j] = groups[j], groups[i] })
	groups = groups[:pick(random, 0, 1, 1, 1, 2)]
	column := pick(random, v.numbers...)
	v.columns = slices.Clone(groups)
	v.numbers = nil
	v.uniqueID = false
	var totals []string
	for i, total := range []string{"count(*)", "sum(%s)", pick(random, "min(%s)", "max(%s)", "count(DISTINCT %s)")} {
		name := fmt.Sprint("n", depth+i)
		totals = append(totals, strings.ReplaceAll(total, "%s", column)+" AS "+name)
		v.columns = append(v.columns, name)
		v.numbers = append(v.numbers, name)
	}
	step := "select: [" + strings.Join(totals, ", ") + "]"
	grouping := ""
	if len(groups) > 0 {
		step += ", group_by: [" + strings.Join(groups, ", ") + "]"
		grouping = " GROUP BY " + strings.Join(groups, ", ")
	}
	v.steps = append(v.steps, "aggregate: {"+step+"}")
	v.sql = fmt.Sprintf("SELECT %s FROM (%s) t%s", strings.Join(append(groups, totals...), ", "), v.sql, grouping)
}

// isPlain reports whether the pipeline is one flow with one destination and no steps.
func (p drawnPipeline) isPlain() bool { return p.views == nil }

// clock returns the target and the table that keep the number of each commit.
func (p drawnPipeline) clock(namespace string) (target string, table record.Name) {
	if p.histories == nil {
		return "lake", record.Name{Namespace: "main", Table: "clock"}
	}
	return p.histories[0][0], record.Name{Namespace: namespace, Table: "clock"}
}

// flows returns that part of the pipeline file, as viewFile takes it.
func (p drawnPipeline) flows() (text string) {
	flow := func(name, from, options string, into []string) {
		text += fmt.Sprintf("  %s: {from: %q, trigger: %s, %sinto: [%s]}\n",
			name, from, p.trigger, options, strings.Join(into, ", "))
	}
	for i, targets := range p.histories {
		flow(fmt.Sprint("history", i), "db.NS.*", "auto_cdc: {}, ", targets)
	}
	if p.histories == nil {
		flow("clock", "db.NS.clock", "steps: [where: n >= 0], auto_cdc: {}, ", []string{"lake.main.clock"})
	}
	for _, v := range p.views {
		var into []string
		for _, target := range v.targets {
			into = append(into, target+".main."+v.name)
		}
		flow(v.name, v.from, "steps: ["+strings.Join(v.steps, ", ")+"], "+v.autoCDC, into)
	}
	return strings.ReplaceAll(text, "POISON", fmt.Sprint(p.poison)) + "memory: " + p.memory
}
