package demo

import (
	"context"
	"math"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varve-cdc/varve/engine"
	"github.com/varve-cdc/varve/internal/spec"
)

// The open shop's pace swells and ebbs between a few transactions a tick and about ten.
const (
	tradeEvery = 250 * time.Millisecond
	tideLength = 40 * time.Second
)

// serve keeps the shop trading and the daemon following it, until ctx ends.
func (d *demo) serve(ctx context.Context, s *shop) error {
	spec.Of(d.pipeline).Flows[0].Trigger = 2 * time.Second
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error {
		return engine.Run(running, d.pipeline, engine.RunOptions{SQLCommand: d.SQLCommand(d.pipelinePath()), Serve: func(url string) {
			d.heading("\nThe shop stays open until you press Ctrl-C. Watch it, and move through its history:")
			d.say("%s", d.signInURL(url))
		}})
	})
	group.Go(func() error { return d.trade(running, s) })
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// signInURL returns the link to the console. The daemon has made the token, so only a failing disk leaves the bare URL.
func (d *demo) signInURL(bare string) string {
	link, err := engine.SignInURL(d.pipeline)
	if err != nil {
		return bare
	}
	return link
}

func (d *demo) trade(ctx context.Context, s *shop) error {
	for began, ticks := time.Now(), time.Tick(tradeEvery); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		}
		tide := math.Sin(2 * math.Pi * time.Since(began).Seconds() / tideLength.Seconds())
		for range int(5+3*tide) + s.random.IntN(3) {
			if err := d.commit(ctx, s.trade()); err != nil {
				return err
			}
		}
	}
}

// trade is crowd for a shop that stays open: orders are delivered and cleared away, and plans change.
func (s *shop) trade() transaction {
	const planColumn, statusColumn = 3, 3
	switch n := s.random.IntN(20); {
	case n < 2:
		return transaction{s.update(s.customers, planColumn, s.pick("free", "plus", "pro"))}
	case n < 5:
		return transaction{s.update(s.orders, statusColumn, s.pick("delivered", "returned"))}
	case n < 6 || len(s.rows[s.orders]) > 2*orderCount:
		return transaction{s.remove(s.orders)}
	default:
		return s.crowd()
	}
}
