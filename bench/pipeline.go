package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/varve-cdc/varve/internal/testenv"
)

// pipeline is a Varve pipeline with default settings and a warehouse of its own.
type pipeline struct {
	*testenv.Pipeline
	s *session
}

// newPipeline takes the source, which is called "in", and the flow as YAML.
func newPipeline(s *session, name, source, flow string) pipeline {
	return pipeline{s: s, Pipeline: testenv.NewPipeline(s, fmt.Sprintf(`
name: %s
sources:
  in: %s
targets:
  lake: {type: iceberg, warehouse: ./warehouse}
flows:
  history: %s
`, name, source, flow))}
}

// command is not testenv's, which gives up on a long run and does not say what one cost.
func (p pipeline) command(args ...string) *exec.Cmd {
	cmd := exec.Command(testenv.Varve(p.s), args...)
	cmd.Dir = p.Dir
	return cmd
}

// profiled adds the flag for a profile of some name, if those are wanted.
func (p pipeline) profiled(label string, args ...string) []string {
	if p.s.profiles != "" {
		args = append(args, "--cpuprofile", filepath.Join(p.s.profiles, p.s.name+"-"+label+".pprof"))
	}
	return args
}

// runOnce measures `varve run --once`. The label names its profile.
func (p pipeline) runOnce(label string) usage {
	u := p.s.measure(p.command(p.profiled(label, "run", "--once")...))
	p.s.Logf("varve, %s: %s, %s of CPU", label, seconds(u.wall), seconds(u.cpu))
	return u
}

// verdict is what `varve verify` printed.
type verdict struct {
	s    *session
	text string
}

// verify stops the benchmark unless the target has the source's rows, in well-formed intervals.
func (p pipeline) verify() verdict { return verdict{p.s, p.s.output(p.command("verify"))} }

// expect stops the benchmark unless a table has exactly so many rows and versions.
func (v verdict) expect(table string, rows, versions int) {
	plain := strings.NewReplacer(",", "", "rows", "row", "versions", "version").Replace(v.text)
	if !strings.Contains(plain, fmt.Sprintf("%s: ok (%d row %d version)", table, rows, versions)) {
		v.s.Fatalf("want %d rows and %d versions in %s, but varve verify says: %s", rows, versions, table, v.text)
	}
}
