"""What a file has declared so far."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from varve import _sql
from varve._functions import FunctionCall
from varve._place import Place

QueryFunction = Callable[[], str]
Step = Mapping[str, object] | FunctionCall


@dataclass(frozen=True)
class Expectation:
    constraint: str
    place: Place


@dataclass(frozen=True)
class Dataset:
    """A table or a view. It is spelled last, since an expectation's decorator may be applied after its own."""

    place: Place
    heading: str
    clauses: Sequence[str]
    schema: str | None = None
    expectations: Sequence[Expectation] = ()
    query: _sql.Query | None = None

    def statement(self) -> _sql.Statement:
        statement = _sql.Statement(self.place)
        statement.add(self.heading)
        entries = [(each.constraint, each.place) for each in self.expectations]
        if self.schema is not None:
            entries.insert(0, (self.schema, self.place))
        for position, (text, place) in enumerate(entries):
            statement.add(("(" if position == 0 else ",") + text, place)
        if entries:
            statement.add(")")
        for clause in self.clauses:
            statement.add(clause)
        if self.query is not None:
            statement.add("AS")
            statement.add_query(self.query)
        return statement


@dataclass(frozen=True)
class StepFlow:
    place: Place
    name: str
    source: str
    steps: Sequence[Step]
    options: Mapping[str, object]


@dataclass
class Registry:
    statements: list[Dataset | _sql.Statement] = field(default_factory=list)
    step_flows: list[StepFlow] = field(default_factory=list)

    # A function's list is shared with the datasets that it is the query of.
    expectations: dict[QueryFunction, list[Expectation]] = field(default_factory=dict)
    dataset_functions: set[QueryFunction] = field(default_factory=set)

    def expectations_of(self, function: QueryFunction) -> list[Expectation]:
        return self.expectations.setdefault(function, [])


_current: ContextVar[Registry] = ContextVar("registry")


def current() -> Registry:
    """Return the registry of the file that Varve is running. Elsewhere, as in a unit test, declarations are dropped."""
    return _current.get(Registry())


@contextmanager
def collecting() -> Iterator[Registry]:
    registry = Registry()
    token = _current.set(registry)
    try:
        yield registry
    finally:
        _current.reset(token)
