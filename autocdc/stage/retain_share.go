package stage

import (
	"context"

	"github.com/varve-cdc/varve/record"
)

// Each writer of a shared table drops old versions by its own clock, and finds that some of its own are gone
// already. A SQL table does not say whose a row is, and neither does a file of another engine's. A state folder may
// also date from before the partition's last owner dropped some, since that takes no batch. So:
//
//  1. A writer records its horizon as a gap before it drops anything. The target never moves that back.
//  2. A writer brings its state up to the recorded horizon before its first change, and whenever it looks again.
//  3. In between, a late event may reach a version that is gone from a SQL table. Its batch is refused whole, and the
//     partition starts again, with 2.

// recordedHorizons returns the instants through which any writer may have dropped versions of shared tables.
func (s *Stage) recordedHorizons(ctx context.Context) (map[record.Name]record.Stamp, error) {
	if !s.config.Shared {
		return nil, nil
	}
	gaps, err := s.config.ReadGaps(ctx)
	if err != nil {
		return nil, err
	}
	horizons := map[record.Name]record.Stamp{}
	for _, gap := range gaps {
		if gap.Reason == FeedExpiryReason || gap.Reason == expiryReason {
			horizons[gap.Table] = gap.To
		}
	}
	return horizons, nil
}
