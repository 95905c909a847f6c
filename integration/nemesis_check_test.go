package integration

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// comparison reads a table's versions and its gaps, all of which must have ended.
func (n *nemesis) comparison(targetName string, table record.Name) *comparison {
	target, err := n.openTarget(targetName)
	guaranteeCheck(n.t, err)
	defer target.Close()
	gaps, err := target.Gaps(n.t.Context())
	guaranteeCheck(n.t, err)
	c := &comparison{holders: map[int][]string{}}
	for _, gap := range gaps {
		if gap.Table == table {
			c.gaps = append(c.gaps, gap)
		}
		if gap.To == 0 {
			n.t.Fatalf("the gap %v has not ended", gap)
		}
	}
	for _, row := range n.Rows(n.t, "history", targetName+"."+table.String()) {
		c.versions = append(c.versions, pgVersion{row, row.Time(n.t, merge.StartColumn), row.Time(n.t, merge.EndColumn)})
	}
	return c
}

// stamps returns an instant of each commit that one target has seen.
func (n *nemesis) stamps(target string, table record.Name) map[int]time.Time {
	clock := n.comparison(target, table)
	stamps := map[int]time.Time{}
	last := -1
	for _, v := range clock.versions {
		number, err := strconv.Atoi(v.Text("n"))
		guaranteeCheck(n.t, err)
		// Steps cannot go on from a state that is lost, but a flow without them misses no change.
		if number <= last || number > last+1 &&
			(n.pipeline.histories != nil || !clock.inGap(v.start.Add(-time.Microsecond))) {
			n.t.Fatalf("the clock goes from commit %d to %d at %v, and has the gaps %v", last, number, v.start, clock.gaps)
		}
		stamps[number] = v.start
		last = number
	}
	if last != len(n.model.commits)-1 {
		n.t.Fatalf("the clock ends at commit %d of %d", last, len(n.model.commits)-1)
	}
	isLater := func(gap record.Gap) bool { return gap.From > record.StampOf(stamps[0]) }
	if n.pipeline.isPlain() && slices.ContainsFunc(clock.gaps, isLater) { // Only DDL may cost it a gap, and it has none.
		n.t.Fatalf("the clock has the gaps %v", clock.gaps)
	}
	return stamps
}

// check compares every table at every commit that is outside its gaps.
func (n *nemesis) check() {
	first, clock := n.pipeline.clock(n.namespace)
	stamps := n.stamps(first, clock)
	commits := len(n.model.commits)
	var compared, states int
	enough := func(what string, count, of int) {
		if count < of/3 {
			n.t.Errorf("only %d of %d states of %s lie outside gaps, which proves too little", count, of, what)
		}
		compared += count
		states += of
	}
	for _, target := range slices.Concat(n.pipeline.histories...) {
		// A target that is given the log again, after a lost state, may date a commit earlier than the others have.
		own := n.stamps(target, clock)
		for commit, at := range own {
			if at.After(stamps[commit]) {
				stamps[commit] = at
			}
		}
		count := 0
		for i := range n.model.tables {
			count += n.checkTable(target, i, own)
		}
		enough("the tables in "+target, count, commits*len(n.model.tables))
	}
	for _, v := range n.pipeline.views {
		for _, target := range v.targets {
			if v.autoCDC == "" {
				n.checkCurrent(target, v)
			} else {
				enough(v.name+" in "+target, n.checkView(target, v, stamps), commits)
			}
		}
	}
	n.t.Logf("%d commits; %d of %d states of a table compared, the rest in gaps", commits, compared, states)
}

// checkTable compares the history of each name that a table has had, and returns at how many commits it could the last.
func (n *nemesis) checkTable(target string, table int, stamps map[int]time.Time) (compared int) {
	stored := n.texts(n.t, "target name", "tables")
	for _, name := range n.model.names(table) {
		full := record.Name{Namespace: n.namespace, Table: name}
		if slices.Contains(stored, target+" "+full.String()) {
			compared = n.model.under(table, name).check(n.t, table, n.comparison(target, full), stamps)
		} else if last := n.model.tables[table]; last.name == name && !last.dropped {
			n.t.Fatalf("%s lacks the table %s", target, name)
		}
	}
	return compared
}

func (n *nemesis) checkCurrent(target string, v drawnView) {
	got := n.texts(n.t, strings.Join(v.columns, " "), "query", target+".main."+v.name)
	slices.Sort(got)
	if want := n.model.commits[len(n.model.commits)-1].views[v.name]; !slices.Equal(got, want) {
		n.t.Fatalf("%s in %s ends with\n%q, want\n%q", v.name, target, got, want)
	}
}

// checkView compares a view at every commit, and just before the next, and returns at how many it could.
func (n *nemesis) checkView(target string, v drawnView, stamps map[int]time.Time) (compared int) {
	c := n.comparison(target, record.Name{Namespace: "main", Table: v.name})
	for i, gap := range c.gaps {
		// MariaDB dates a commit by its second. A history that reads the log again may so put one that the view has
		// missed just before the view's gap.
		if n.kind == "mysql" && gap.Reason == "the state was lost" {
			c.gaps[i].From -= gap.From % record.Stamp(time.Second.Microseconds())
		}
	}
	texts := make([]string, len(c.versions))
	for i, version := range c.versions {
		texts[i] = version.Texts(v.columns...)
	}
	compare := func(commit int, at time.Time) {
		var got []string
		for i, version := range c.versions {
			if version.validAt(at) {
				got = append(got, texts[i])
			}
		}
		slices.Sort(got)
		if want := n.model.commits[commit].views[v.name]; !slices.Equal(got, want) {
			n.t.Fatalf("commit %d at %v: %s in %s has\n%q, want\n%q\nIts gaps are %v",
				commit, at, v.name, target, got, want, c.gaps)
		}
	}
	for commit := range n.model.commits {
		at, seen := stamps[commit]
		if !seen || c.inGap(at) {
			continue
		}
		compare(commit, at)
		next, seen := stamps[commit+1]
		if justBefore := next.Add(-time.Microsecond); seen && !n.model.commits[commit+1].afterDDL && !c.inGap(justBefore) {
			compare(commit, justBefore)
		}
		compared++
	}
	return compared
}
