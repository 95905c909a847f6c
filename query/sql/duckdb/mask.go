//go:build cgo

package duckdb

/*
void varveIsLive(void *, void *, void *);
typedef void (*scalar_function)(void *, void *, void *);
*/
import "C"

import (
	"fmt"
	"runtime/cgo"
	"unsafe"

	api "github.com/duckdb/duckdb-go-bindings"

	"github.com/varve-cdc/varve/query/sql/driver"
)

// Deleted rows are tested in a bitmap, and not by an anti join, which would hash all of a table's deletes for each query.

func (*database) Mask(deleted [][]uint64) (mask uint64, release func()) {
	handle := cgo.NewHandle(deleted)
	return uint64(handle), handle.Delete
}

func registerIsLive(conn api.Connection) error {
	function := api.CreateScalarFunction()
	defer api.DestroyScalarFunction(&function)
	api.ScalarFunctionSetName(function, driver.IsLive)
	for _, id := range []api.Type{api.TypeUBigInt, api.TypeUBigInt, api.TypeBigInt} {
		parameter := api.CreateLogicalType(id)
		api.ScalarFunctionAddParameter(function, parameter)
		api.DestroyLogicalType(&parameter)
	}
	result := api.CreateLogicalType(api.TypeBoolean)
	defer api.DestroyLogicalType(&result)
	api.ScalarFunctionSetReturnType(function, result)
	api.ScalarFunctionSetFunction(function, unsafe.Pointer(C.scalar_function(C.varveIsLive)))
	if api.RegisterScalarFunction(conn, function) == api.StateError {
		return fmt.Errorf("cannot add the function %s", driver.IsLive)
	}
	return nil
}

// varveIsLive is called on DuckDB's threads, with a chunk of rows at a time.
//
//export varveIsLive
func varveIsLive(info, input, output unsafe.Pointer) {
	defer func() {
		if problem := recover(); problem != nil { // It must not unwind through C++.
			api.ScalarFunctionSetError(api.FunctionInfo{Ptr: info}, fmt.Sprint(driver.IsLive, ": ", problem))
		}
	}()
	chunk := api.DataChunk{Ptr: input}
	size := int(api.DataChunkGetSize(chunk))
	if size == 0 {
		return
	}
	argument := func(i api.IdxT) []uint64 {
		return unsafe.Slice((*uint64)(api.VectorGetData(api.DataChunkGetVector(chunk, i))), size)
	}
	deleted := cgo.Handle(argument(0)[0]).Value().([][]uint64)
	files := argument(1)
	live := unsafe.Slice((*bool)(api.VectorGetData(api.Vector{Ptr: output})), size)
	for i, row := range argument(2) {
		words := deleted[files[i]]
		live[i] = row/64 >= uint64(len(words)) || words[row/64]>>(row%64)&1 == 0
	}
}
