"""Places in the user's files, to which Varve's errors lead back."""

import ast
import inspect
import linecache
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

_PACKAGE = Path(__file__).parent


@dataclass(frozen=True)
class Place:
    file: str
    line: int


class DeclarationError(Exception):
    """A mistake that cannot be put into a statement, and so cannot be left for Varve to find."""

    def __init__(self, problem: str, fix: str, place: Place) -> None:
        super().__init__(problem)
        self.fix = fix
        self.place = place


def is_ours(file: str) -> bool:
    return Path(file).parent == _PACKAGE


def caller() -> Place:
    """Return the line that called into this package."""
    frame = inspect.currentframe()
    while frame is not None and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    if frame is None:
        return Place("<unknown>", 1)
    return Place(frame.f_code.co_filename, frame.f_lineno)


def definition_of(function: Callable[..., object]) -> Place:
    """Return the line of a function's first decorator. A callable with no code of its own gets the caller's."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return caller()
    return Place(code.co_filename, code.co_firstlineno)


def places_of_lines(text: str, function: Callable[..., object]) -> list[Place]:
    """Return a place for each line of the text that a function has returned.

    That is the very line where the function returns one literal that spans as many lines. Otherwise it is where
    the returned value begins, or failing that, the function.
    """
    count = text.count("\n") + 1
    definition = definition_of(function)
    value = _returned_value(definition)
    if value is None:
        return [definition] * count
    is_literal = isinstance(value, ast.Constant | ast.JoinedStr)
    if is_literal and value.end_lineno == value.lineno + count - 1:
        return [Place(definition.file, value.lineno + offset) for offset in range(count)]
    return [Place(definition.file, value.lineno)] * count


def _returned_value(definition: Place) -> ast.expr | None:
    """Return the expression of a function's only return statement."""
    lines = inspect.getblock(linecache.getlines(definition.file)[definition.line - 1 :])
    if not lines:
        return None
    # The `if` lets an indented function be parsed as it stands.
    heading = "if True:\n" if lines[0][0].isspace() else ""
    try:
        tree = ast.parse(heading + "".join(lines))
    except SyntaxError:  # The line of a lambda need not be a whole statement.
        return None
    ast.increment_lineno(tree, definition.line - 1 - heading.count("\n"))
    returns = [node for node in ast.walk(tree) if isinstance(node, ast.Return)]
    return returns[0].value if len(returns) == 1 else None
