"""Functions of Arrow arrays, as steps of a flow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from varve._place import Place, definition_of

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class ArrowFunction:
    """What `arrow_udf` makes of a function. `func` is that function, for its unit tests."""

    func: Callable[..., Any]
    return_type: pa.DataType
    name: str
    place: Place

    def __call__(self, *columns: str) -> FunctionCall:
        """Return a step that gives the function these columns, and adds its result under the function's name."""
        if not columns or not all(isinstance(column, str) for column in columns):
            raise TypeError(f"{self.name}() takes the names of one or more columns; {self.name}.func() takes arrays")
        return FunctionCall(self, columns, self.name)


@dataclass(frozen=True)
class FunctionCall:
    """A step that computes one column."""

    function: ArrowFunction
    arguments: tuple[str, ...]
    column: str
    timeout: str | None = None

    def alias(self, name: str) -> FunctionCall:
        """Name the result. It replaces a column of that name."""
        return replace(self, column=name)

    def with_timeout(self, timeout: str) -> FunctionCall:
        """Allow one batch this long, as in "5m". The first batch's time includes running the file."""
        return replace(self, timeout=timeout)


def arrow_udf(returnType: pa.DataType) -> Callable[[Callable[..., Any]], ArrowFunction]:
    """Make a function usable as a step of `create_step_flow`.

    It gets an Arrow array for each column that the step names. It returns a value for each row, as an Arrow array
    or as anything that `pyarrow.array` takes. The values are cast to `returnType`.
    """
    import pyarrow as pa  # A file with no function should not wait for this import.

    if not isinstance(returnType, pa.DataType):
        raise TypeError("arrow_udf() takes the Arrow type of the result, as in @dp.arrow_udf(pa.float64())")

    def decorate(function: Callable[..., Any]) -> ArrowFunction:
        name = getattr(function, "__name__", type(function).__name__)
        return ArrowFunction(function, returnType, name, definition_of(function))

    return decorate
