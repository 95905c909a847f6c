"""`python -m varve._worker FILE FLOW POSITION FUNCTION` is the program of the exec step that calls a function."""

import logging
import os
import sys
import traceback
from collections.abc import Iterable, Mapping
from io import BufferedReader, BufferedWriter
from typing import Any

import pyarrow as pa

from varve import _loader
from varve._functions import FunctionCall
from varve._place import is_ours
from varve._registry import Registry


class StepError(Exception):
    """The step does not fit the file, the rows or the function's result. There is no traceback to show."""


def main(file: str, flow: str, position: int, function: str) -> int:
    batches = os.fdopen(sys.stdin.fileno(), "rb", closefd=False)
    output = _loader.reserve_standard_output()
    try:
        registry = _loader.load(file)
        # This does nothing if the file has set logging up. Varve adds the time, the flow and the step.
        logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
        _answer_batches(_find_call(registry, flow, position, function), batches, output)
    except StepError as error:
        print(error, file=sys.stderr)
        return 1
    except Exception as error:
        _print_traceback(error, file, function)
        return 1
    return 0


def _find_call(registry: Registry, flow: str, position: int, function: str) -> FunctionCall:
    steps = next((each.steps for each in registry.step_flows if each.name == flow), [])
    step = steps[position] if position < len(steps) else None
    if not isinstance(step, FunctionCall) or step.function.name != function:
        raise StepError(f"step {position + 1} of {flow} is no longer {function}; start Varve again to load the edit")
    return step


def _answer_batches(call: FunctionCall, batches: BufferedReader, output: BufferedWriter) -> None:
    writer = None
    for batch in pa.ipc.open_stream(batches):
        answer = _answer(call, batch)
        if writer is None:
            writer = pa.ipc.new_stream(output, answer.schema)
        writer.write_batch(answer)
        output.flush()


def _answer(call: FunctionCall, batch: pa.RecordBatch) -> pa.RecordBatch:
    function = call.function
    subject = f"{function.place.file}:{function.place.line}: {function.name}"
    names = batch.schema.names
    for argument in call.arguments:
        if argument not in names:
            raise StepError(f"{subject} is to get the column {argument!r}, and the rows have only {', '.join(names)}")

    result = function.func(*(batch.column(argument) for argument in call.arguments))

    try:
        column = _as_array(result, function.return_type)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise StepError(f"{subject} did not return an array of {function.return_type}: {error}") from error
    if len(column) != batch.num_rows:
        raise StepError(f"{subject} returned {len(column)} values for {batch.num_rows} rows")
    if call.column in names:
        return batch.set_column(names.index(call.column), call.column, column)
    return batch.append_column(call.column, column)


def _as_array(result: object, data_type: pa.DataType) -> "pa.Array[Any]":
    if isinstance(result, pa.ChunkedArray):
        result = result.combine_chunks()
    if isinstance(result, pa.Array):
        return result.cast(data_type)
    if isinstance(result, str | bytes | Mapping) or not isinstance(result, Iterable):
        raise TypeError(f"it returned one {type(result).__name__}")
    if pa.types.is_integer(data_type):  # Asked for integers outright, pyarrow would cut the fractions off floats.
        return _as_array(pa.array(result), data_type)  # type: ignore[call-overload]
    return pa.array(result, type=data_type)


def _print_traceback(error: Exception, file: str, function: str) -> None:
    """Print the user's frames. Varve keeps the last lines, so the very last says where in the file it happened."""
    described = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in described.stack if not is_ours(frame.filename)]
    described.stack = traceback.StackSummary.from_list(frames)
    sys.stderr.writelines(described.format())
    in_file = [frame for frame in frames if frame.filename == file] or frames[:1]
    place = f" at {in_file[-1].filename}:{in_file[-1].lineno}" if in_file else ""
    print(f"{function} failed with {type(error).__name__}{place}", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4]))
