"""Conditions that the rows of a table or a view should meet."""

from collections.abc import Callable, Mapping

from varve import _registry, _sql
from varve._place import caller
from varve._registry import Expectation, QueryFunction

Decorator = Callable[[QueryFunction], QueryFunction]

COUNT = ""
DROP = " ON VIOLATION DROP ROW"
FAIL = " ON VIOLATION FAIL UPDATE"


def expect(name: str, inv: str) -> Decorator:
    """Count and log the rows for which the condition `inv` is not true, and keep them."""
    return expect_all({name: inv})


def expect_or_drop(name: str, inv: str) -> Decorator:
    """Drop the rows for which the condition `inv` is not true."""
    return expect_all_or_drop({name: inv})


def expect_or_fail(name: str, inv: str) -> Decorator:
    """Stop the flow at a row for which the condition `inv` is not true."""
    return expect_all_or_fail({name: inv})


def expect_all(expectations: Mapping[str, str]) -> Decorator:
    """Do as `expect` for each name and condition."""
    return _decorator(constraints(expectations, COUNT))


def expect_all_or_drop(expectations: Mapping[str, str]) -> Decorator:
    """Do as `expect_or_drop` for each name and condition."""
    return _decorator(constraints(expectations, DROP))


def expect_all_or_fail(expectations: Mapping[str, str]) -> Decorator:
    """Do as `expect_or_fail` for each name and condition."""
    return _decorator(constraints(expectations, FAIL))


def constraints(conditions: Mapping[str, str], action: str) -> list[Expectation]:
    return [
        Expectation(f"CONSTRAINT {_sql.name(name)} EXPECT {_sql.enclosed(condition)}{action}", caller())
        for name, condition in conditions.items()
    ]


def _decorator(expectations: list[Expectation]) -> Decorator:
    def decorate(function: QueryFunction) -> QueryFunction:
        # Decorators are applied from the bottom, and expectations are tested from the top.
        _registry.current().expectations_of(function)[:0] = expectations
        return function

    return decorate
