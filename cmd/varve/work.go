package main

import (
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/varve-cdc/varve/cmd/varve/internal/cmemory"
	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/engine"
	"github.com/varve-cdc/varve/internal/progress"
	"github.com/varve-cdc/varve/internal/spec"
)

// showProgress is the engine's Progress option.
type showProgress = func(flow string, p engine.Progress)

// work does a long task on the pipeline, and shows its log and progress until it returns.
func (a *app) work(task func(*config.Pipeline, *slog.Logger, showProgress) error) error {
	pipeline, err := a.loadWithBudget()
	if err != nil {
		return err
	}
	display := progress.New(a.stderr)
	defer display.Close()
	return task(pipeline, display.Logger(), showOn(display))
}

// loadWithBudget loads the pipeline, and holds the process to its memory.
func (a *app) loadWithBudget() (*config.Pipeline, error) {
	pipeline, err := config.Load(a.configPath)
	if err == nil && os.Getenv("GOMEMLIMIT") == "" {
		p := spec.Of(pipeline)
		heap := spec.Heap(p.Memory)
		debug.SetMemoryLimit(heap - cmemory.Reserve(heap, len(p.Flows)))
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(200) // the limit keeps the heap in bounds, and collecting less often saves a tenth of the work
	}
	return pipeline, err
}

func showOn(display *progress.Display) showProgress {
	return func(flow string, p engine.Progress) { display.Update(flow, progress.State(p)) }
}
