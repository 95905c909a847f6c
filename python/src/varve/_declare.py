"""`python -m varve._declare FILE` prints what a file declares, as the JSON that config/python.go reads."""

import json
import os
import sys
import sysconfig
import traceback
from collections.abc import Mapping

from varve import _loader, _sql
from varve._functions import FunctionCall
from varve._place import DeclarationError, Place, is_ours
from varve._registry import Dataset, Registry, StepFlow

Declaration = dict[str, object]


def main(file: str) -> None:
    with _loader.reserve_standard_output() as output:
        try:
            declarations = _declarations(_loader.load(file), file)
        except DeclarationError as error:
            declarations = [_problem(error.place, str(error), error.fix)]
        except (Exception, SystemExit) as error:
            declarations = [_failure(error, file)]
        output.write(json.dumps(declarations).encode())


def _declarations(registry: Registry, file: str) -> list[Declaration]:
    for function, expectations in registry.expectations.items():
        if expectations and function not in registry.dataset_functions:
            raise DeclarationError(
                "this expectation is not on a table or a view",
                "add @dp.table or a view's decorator; for a flow, give it to create_streaming_table",
                expectations[0].place,
            )
    statements = [each.statement() if isinstance(each, Dataset) else each for each in registry.statements]
    return [*map(_statement, statements), *(_step_flow(flow, file) for flow in registry.step_flows)]


def _statement(statement: _sql.Statement) -> Declaration:
    home = statement.place
    lines = [place.line if place.file == home.file else home.line for place in statement.places]
    return {"file": home.file, "lines": lines, "sql": _literal("\n".join(statement.lines))}


def _step_flow(flow: StepFlow, file: str) -> Declaration:
    steps = [
        _exec_step(step, file, flow.name, position) if isinstance(step, FunctionCall) else step
        for position, step in enumerate(flow.steps)
    ]
    options = _option({"from": flow.source, "steps": steps, **flow.options}, flow.place)
    return {"file": flow.place.file, "lines": [flow.place.line], "flow": flow.name, "options": options}


def _exec_step(call: FunctionCall, file: str, flow: str, position: int) -> dict[str, object]:
    command = [sys.executable, "-m", "varve._worker", file, flow, str(position), call.function.name]
    if call.timeout is None:
        return {"exec": {"command": command}}
    return {"exec": {"command": command, "timeout": call.timeout}}


def _option(value: object, place: Place) -> object:
    """Return a value as the pipeline file would have it."""
    match value:
        case None:
            return None
        case str():
            return _literal(value)
        case bool():
            return "true" if value else "false"
        case int() | float():
            return str(value)
        case os.PathLike():
            return _literal(os.fsdecode(value))
        case Mapping():
            return {str(key): _option(each, place) for key, each in value.items()}
        case list() | tuple():
            return [_option(each, place) for each in value]
    raise DeclarationError(
        f"a flow cannot hold a value of the type {type(value).__name__}",
        'use text, numbers, lists and dictionaries; call a function with its columns, as in score("amount")',
        place,
    )


def _literal(text: str) -> str:
    """Keep Varve from taking ${NAME} for a variable."""
    return text.replace("${", "$${")


def _failure(error: BaseException, file: str) -> Declaration:
    """Describe an exception at the user's innermost line. The line's text is left out, since it may hold a secret."""
    fix = "correct the file; running it with python shows the whole traceback"
    if isinstance(error, SyntaxError) and error.filename and not _is_library(error.filename):
        return _problem(Place(error.filename, error.lineno or 1), f"{type(error).__name__}: {error.msg}", fix)
    place = Place(file, 1)
    for frame, line in traceback.walk_tb(error.__traceback__):
        name = frame.f_code.co_filename
        if name == file or not _is_library(name):
            place = Place(name, line)
    return _problem(place, f"{type(error).__name__}: {error}", fix)


def _is_library(file: str) -> bool:
    installed = file.startswith(sysconfig.get_path("stdlib")) or "site-packages" in file or "dist-packages" in file
    return installed or file.startswith("<") or is_ours(file)


def _problem(place: Place, problem: str, fix: str) -> Declaration:
    return {"file": place.file, "lines": [place.line], "problem": problem, "fix": fix}


if __name__ == "__main__":
    main(sys.argv[1])
