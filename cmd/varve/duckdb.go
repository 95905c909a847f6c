//go:build cgo

package main

import (
	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/query/sql/duckdb"
)

// sqlDriver returns what runs SQL, or nil if this build has none.
func sqlDriver() driver.Open { return duckdb.Open }
