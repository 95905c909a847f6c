package runtime

import (
	"io"
	"log/slog"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/streaming"
)

// Options say how to run a job.
type Options struct {
	// Once ends the run when all that the sources held at its start is committed.
	Once bool

	// Flows names those to run, and FullRefresh those that begin anew. No Flows are all.
	Flows, FullRefresh []string

	// RebuildState names the flows over a feed that may go on from their tables, if their state is lost.
	RebuildState []string

	Transforms map[string]streaming.Transformer
	Sinks      map[string]streaming.Sink
	Console    io.Writer

	Logger   *slog.Logger
	Progress func(flow string, p capture.Progress) // It may be nil.

	// Sources stand in for those of the same names, as a sample or one partition of a topic does.
	Sources map[string]capture.Source

	// Final says that nothing will follow what the sources give, so every window closes.
	Final bool

	// onStart, unless nil, is called whenever a job has got as far as reading a source.
	onStart func()

	// partitioned and share are set for one partition of a job that scales out.
	partitioned *plan.Partitioned
	share       share.Share
}
