package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

// session is one benchmark under way. It is the testing.TB that testenv asks for.
type session struct {
	testing.TB // nil: only the methods below may be called
	options

	ctx    context.Context
	name   string
	report *report
	result *result
	failed atomic.Bool

	mu       sync.Mutex
	cleanups []func()
}

// runSession runs a benchmark and ends its servers. Its result also becomes part of the report.
func runSession(ctx context.Context, b benchmark, r *report) *result {
	s := &session{options: r.options, ctx: ctx, name: b.name, report: r, result: newResult(b.name, r.options)}
	r.results = withResult(r.results, s.result)
	if ctx.Err() != nil {
		return s.result
	}
	done := inGoroutine(func() { b.run(s) })
	select {
	case <-done:
	case <-ctx.Done():
		s.cleanUp() // with its server gone, the benchmark's next step fails
		<-done
	}
	s.cleanUp()
	s.result.finished = !s.failed.Load()
	return s.result
}

// inGoroutine gives f a goroutine that Fatal may end.
func inGoroutine(f func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	return done
}

// together runs some steps at once, and stops the benchmark if any of them fails.
func (s *session) together(steps ...func()) {
	var running []<-chan struct{}
	for _, step := range steps {
		running = append(running, inGoroutine(step))
	}
	for _, done := range running {
		<-done
	}
	if s.failed.Load() {
		runtime.Goexit()
	}
}

func (s *session) cleanUp() {
	s.mu.Lock()
	cleanups := s.cleanups
	s.cleanups = nil
	s.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		<-inGoroutine(cleanup)
	}
}

func (s *session) must(err error) {
	if err != nil {
		s.Fatal(err)
	}
}

func (s *session) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *session) TempDir() string {
	dir, err := os.MkdirTemp("", "varve-bench-")
	s.must(err)
	s.Cleanup(func() { s.must(os.RemoveAll(dir)) })
	return dir
}

func (s *session) Helper() {}

func (s *session) Context() context.Context { return s.ctx }

// Failed is false after an interrupt, which calls for no server's log.
func (s *session) Failed() bool { return s.failed.Load() && s.ctx.Err() == nil }

func (s *session) Logf(format string, args ...any) {
	if s.ctx.Err() == nil {
		log.Printf("%s: %s", s.name, fmt.Sprintf(format, args...))
	}
}

func (s *session) Errorf(format string, args ...any) {
	s.failed.Store(true)
	s.Logf("failed: "+format, args...)
}

func (s *session) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *session) Fatal(args ...any) { s.Fatalf("%s", fmt.Sprint(args...)) }
