package main

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/varve-cdc/varve/internal/localpg"
)

// usage is what one run cost. A figure that the system does not give is zero.
type usage struct {
	wall      time.Duration
	cpu       time.Duration // of the program
	serverCPU time.Duration // of the servers, meanwhile
	peakRSS   int64         // in bytes
}

// rounds are the repeats of one run.
type rounds []usage

// typical returns the round with the median wall time, and the highest peak of any.
func (r rounds) typical() usage {
	sorted := slices.SortedFunc(slices.Values(r), func(a, b usage) int { return cmp.Compare(a.wall, b.wall) })
	median := sorted[len(sorted)/2]
	for _, u := range r {
		median.peakRSS = max(median.peakRSS, u.peakRSS)
	}
	return median
}

// mean has only a wall time. Unlike the median, it shows the few rounds that paid for maintenance.
func (r rounds) mean() (mean usage) {
	for _, u := range r {
		mean.wall += u.wall
	}
	mean.wall /= time.Duration(len(r))
	return mean
}

// timesAsLong returns u's wall time over that of other.
func (u usage) timesAsLong(other usage) float64 { return u.wall.Seconds() / other.wall.Seconds() }

// timed measures work that the servers take part in.
func timed(work func()) usage {
	syscall.Sync() // or a run's fsync would pay for what the set-up wrote
	before, start := serversCPU(), time.Now()
	work()
	return usage{wall: time.Since(start), serverCPU: max(serversCPU()-before, 0)}
}

// measure runs a program from its start to its exit. Its output is discarded
// unless the command says where it goes.
func (s *session) measure(cmd *exec.Cmd) usage {
	whole := timed(func() { s.execute(cmd) })
	u := usageOf(cmd)
	u.wall = whole.wall
	u.serverCPU = whole.serverCPU
	return u
}

// usageOf returns the CPU time and the peak of a program that has ended.
func usageOf(cmd *exec.Cmd) (u usage) {
	state := cmd.ProcessState
	u.cpu = state.UserTime() + state.SystemTime()
	u.peakRSS = state.SysUsage().(*syscall.Rusage).Maxrss
	if runtime.GOOS != "darwin" {
		u.peakRSS <<= 10
	}
	return u
}

// execute runs a program that must succeed.
func (s *session) execute(cmd *exec.Cmd) {
	s.must(s.ctx.Err())
	var messages bytes.Buffer
	cmd.Stderr = &messages
	process, err := localpg.StartProcess(cmd, syscall.SIGKILL)
	s.must(err)
	defer context.AfterFunc(s.ctx, func() { process.Signal(syscall.SIGKILL) })()
	if err := process.Wait(); err != nil {
		if output, ok := cmd.Stdout.(*bytes.Buffer); ok {
			_, _ = io.Copy(&messages, output)
		}
		s.Fatalf("%s: %v\n%s", cmd.Path, err, &messages)
	}
}

// output runs a program that must succeed, and returns what it printed.
func (s *session) output(cmd *exec.Cmd) string {
	var output bytes.Buffer
	cmd.Stdout = &output
	s.execute(cmd)
	return output.String()
}

// daemon starts a program, and returns the function that stops it. It must then exit with 0.
func (s *session) daemon(cmd *exec.Cmd) (stop func()) {
	var messages bytes.Buffer
	cmd.Stderr = &messages
	process, err := localpg.StartProcess(cmd, syscall.SIGKILL)
	s.must(err)
	stop = sync.OnceFunc(func() {
		process.Signal(syscall.SIGTERM)
		if err := process.Wait(); err != nil {
			s.Errorf("%s: %v\n%s", cmd.Path, err, &messages)
		}
	})
	s.Cleanup(stop)
	return stop
}
