package main

import (
	"bytes"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/varve-cdc/varve/internal/localpg"
	"github.com/varve-cdc/varve/internal/wait"
)

const (
	resumeKills = 5

	// resumeLook is how often the benchmark writes to the small table, alters the large one and looks at the target.
	resumeLook = 500 * time.Millisecond
)

// watchedCopy is the first copy of a large table by a daemon, and what it has done to others.
type watchedCopy struct {
	usage
	kills                 int
	longestAlter, stalest time.Duration
}

// benchResume copies a table twice as large as the large one, undisturbed and then with kills.
func benchResume(s *session) {
	db := newPostgres(s, postgresServer(s))
	rows := 2 * s.large
	s.Logf("filling %s rows", grouped(rows))
	db.fill(rows)
	db.Exec(s, "CREATE TABLE beat (id int PRIMARY KEY, millis bigint); INSERT INTO beat VALUES (1, 0)")

	calm := watchCopy(s, db, "calm", rows, time.Hour)
	killed := watchCopy(s, db, "killed", rows, calm.wall/(resumeKills+1))
	s.record("first copy: undisturbed", rows, rounds{calm.usage})
	s.record(fmt.Sprintf("first copy: killed %d times", killed.kills), rows, rounds{killed.usage})
	s.atMost("time with kills ÷ time without", killed.timesAsLong(calm.usage), 1.5)
	s.within("longest `ALTER TABLE` on the copied table", max(calm.longestAlter, killed.longestAlter), time.Second)
	s.note("stalest that another table was, undisturbed", seconds(calm.stalest))
	s.withinMemory("first copy of "+grouped(rows)+" rows", max(calm.peakRSS, killed.peakRSS))
}

// watchCopy runs daemons until the table is whole. Each of the first few is killed when it has run for lifetime.
func watchCopy(s *session, db *postgres, name string, rows int, lifetime time.Duration) (c watchedCopy) {
	source, _ := db.source()
	p := newPipeline(s, name, source, "{from: in.public.*, into: lake, auto_cdc: {}}")
	whole := timed(func() {
		for !c.runDaemon(p, db, lifetime) {
			c.kills++
			if c.kills == resumeKills {
				lifetime = time.Hour
			}
		}
	})
	c.wall = whole.wall
	c.serverCPU = whole.serverCPU
	p.runOnce("rest")
	verifyAccounts(s, []pipeline{p}, rows, rows)
	return c
}

// runDaemon reports whether the copy has ended within the daemon's lifetime.
func (c *watchedCopy) runDaemon(p pipeline, db *postgres, lifetime time.Duration) (isWhole bool) {
	s := p.s
	cmd := p.command(p.profiled("copy", "run")...)
	var messages bytes.Buffer
	cmd.Stderr = &messages
	process, err := localpg.StartProcess(cmd, syscall.SIGKILL)
	s.must(err)
	defer process.Signal(syscall.SIGKILL)
	ended := inGoroutine(func() { _ = process.Wait() })
	killer := time.AfterFunc(lifetime, func() { process.Signal(syscall.SIGKILL) })
	for isRunning := true; isRunning && !isWhole; {
		select {
		case <-ended:
			isRunning = false
		default:
			isWhole = c.look(p, db)
			wait.For(s.ctx, resumeLook)
			s.must(s.ctx.Err())
		}
	}
	if killer.Stop() && !isWhole {
		s.Fatalf("the daemon has ended:\n%s", &messages)
	}
	process.Signal(syscall.SIGTERM)
	<-ended
	own := usageOf(cmd)
	c.cpu += own.cpu
	c.peakRSS = max(c.peakRSS, own.peakRSS)
	return isWhole
}

// look acts as the application and as a reader, and reports whether the target has both tables with no open gap.
func (c *watchedCopy) look(p pipeline, db *postgres) (isWhole bool) {
	db.Exec(p.s, "UPDATE beat SET millis = $1", time.Now().UnixMilli())
	start := time.Now()
	db.Exec(p.s, "ALTER TABLE accounts ALTER tier SET DEFAULT 1")
	c.longestAlter = max(c.longestAlter, time.Since(start))

	beat := lastLine(p.command("query", "beat", "--format", "csv"))
	fields := strings.Split(beat, ",")
	if len(fields) < 2 {
		return false
	}
	if millis, _ := strconv.ParseInt(fields[1], 10, 64); millis > 0 {
		c.stalest = max(c.stalest, time.Since(time.UnixMilli(millis)))
	}
	return !strings.Contains(p.s.output(p.command("gaps", "--format", "json")), `"to":null`)
}

// lastLine returns that of a command's output. It is empty if the command fails, as it does before a first commit.
func lastLine(cmd *exec.Cmd) string {
	output, _ := cmd.Output()
	text := strings.TrimSpace(string(output))
	return text[strings.LastIndexByte(text, '\n')+1:]
}
