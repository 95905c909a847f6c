package steps

import (
	"math"
	"time"
)

// Watermark says how far event time has come.
type Watermark struct {
	Column string
	Delay  time.Duration

	// IdleTimeout is the silence after which a partition stops holding the watermark back. Zero is never.
	IdleTimeout time.Duration

	// FollowsClock moves the watermark on with the clock once every partition is idle.
	FollowsClock bool

	// Carried says that the partitions are earlier steps, which tell their own watermarks. The
	// rows' times say nothing then, since those steps may have changed their order.
	Carried bool
}

// EndlessDelay is that of a watermark behind which no record is ever late.
const EndlessDelay time.Duration = math.MaxInt64

// DelayMicros returns the delay. One that is endless is beyond all times that a row can have.
func (w Watermark) DelayMicros() int64 {
	if w.Delay == EndlessDelay {
		return 1 << 61
	}
	return w.Delay.Microseconds()
}
