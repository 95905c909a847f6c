// Package duckdb runs package sql's queries on an embedded DuckDB. It needs cgo, and only cmd/varve imports it.
//
// It calls DuckDB's C API, and not the database/sql driver, which holds each result whole, outside the memory limit.
//
// It is exported only for the rest of Varve, and any release may change it.
package duckdb
