package config

import (
	"cmp"
	"time"

	"github.com/varve-cdc/varve/internal/spec"
)

const defaultSessionTimeout = 15 * time.Second

// readScaleOut reads true, false or a mapping.
func (l *loader) readScaleOut(v value) *spec.ScaleOut {
	if !v.given() || v.node.kind == scalarNode && !v.boolean(false) {
		return nil
	}
	if l.pipeline.Checkpoints == nil {
		l.report(v.line, "scale_out needs checkpoints, through which a partition's state follows it to another daemon",
			"add them at the top of the file, in a place that all the daemons reach, as in checkpoints: s3://bucket/varve")
	}
	o := &spec.ScaleOut{SessionTimeout: defaultSessionTimeout}
	if v.node.kind != scalarNode {
		s := v.section()
		defer s.finish()
		o.PartitionedBy = columnNames(s.get("partitioned_by").someItems())
		o.SessionTimeout = cmp.Or(s.get("session_timeout").duration(time.Second), o.SessionTimeout)
	}
	return o
}
