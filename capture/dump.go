package capture

import (
	"context"

	"github.com/varve-cdc/varve/record"
)

// Dumper is a Source that can read any table or view once, with no key, no log and no claim.
type Dumper interface {
	// Dump calls yield with each row of one consistent reading. A row is valid only during
	// the call, and is NULL in the columns that wants turns down.
	Dump(ctx context.Context, name record.Name, wants func(column string) bool, yield func(*record.Schema, record.Row) error) error
}
