package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func conformsAsStandby(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'v0')")
	f.Write(t, "standby.yaml", f.file(flowSettings{})+"state: standby\n")
	first := f.Start(t, "run")
	f.awaitRow(t, first, "t", "v = 'v0'")
	standby := f.Start(t, "run", "-c", "standby.yaml")
	standby.Await(t, "the second daemon to wait", func() bool { return strings.Contains(standby.Log(), "waiting as a standby") })

	const updates = 40
	want := []string{"v0 [0,1)"}
	var killed time.Time
	for i := 1; i <= updates; i++ {
		f.commit(t, fmt.Sprintf("UPDATE t SET v = 'v%d'", i))
		want = append(want, fmt.Sprintf("v%d [%[1]d,%d)", i, i+1))
		switch i {
		case updates / 4:
			f.awaitRow(t, first, "t", fmt.Sprintf("v = 'v%d'", i))
		case updates / 2:
			first.Kill()
			killed = time.Now()
		}
	}
	f.awaitRow(t, standby, "t", fmt.Sprintf("v = 'v%d'", updates))
	t.Logf("the standby had caught up %s after the kill", time.Since(killed).Round(100*time.Millisecond))
	standby.Stop(t)
	want[updates] = fmt.Sprintf("v%d [%[1]d,)", updates)
	f.wantHistory(t, "t", "v", want...)
	if strings.Contains(first.Log(), "starting again") {
		t.Errorf("the first daemon was disturbed:\n%s", first.Log())
	}
}
