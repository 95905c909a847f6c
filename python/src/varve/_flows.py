"""Declaring flows."""

import re
from collections.abc import Sequence
from typing import Literal

from varve import _registry, _sql
from varve._datasets import query_of
from varve._expectations import Decorator
from varve._place import caller
from varve._registry import QueryFunction, Step, StepFlow

_STRUCT = re.compile(r"\s*(named_)?struct\s*\(.*\)\s*", re.IGNORECASE | re.DOTALL)


def append_flow(*, target: str, name: str | None = None, comment: str | None = None, once: bool = False) -> Decorator:
    """Add the rows of the SQL that the function returns to a streaming table, by the names of their columns."""
    place = caller()

    def decorate(function: QueryFunction) -> QueryFunction:
        query = query_of(function)
        statement = _sql.Statement(place)
        statement.add(_heading(name or function.__name__, comment))
        statement.add(f"INSERT {'ONCE ' if once else ''}INTO {_sql.dotted_name(target)} BY NAME")
        statement.add_query(query)
        _registry.current().statements.append(statement)
        return function

    return decorate


def create_auto_cdc_flow(
    target: str,
    source: str,
    keys: _sql.Names | None = None,
    sequence_by: str | Sequence[str] | None = None,
    *,
    ignore_null_updates: bool = False,
    apply_as_deletes: str | None = None,
    apply_as_truncates: str | None = None,
    column_list: _sql.Names | None = None,
    except_column_list: _sql.Names | None = None,
    stored_as_scd_type: Literal[1, 2, "1", "2"] | None = None,
    track_history_column_list: _sql.Names | None = None,
    track_history_except_column_list: _sql.Names | None = None,
    name: str | None = None,
    comment: str | None = None,
    once: bool = False,
) -> None:
    """Keep `target` by key from the changes in `source`, which is a source, a source's table, a table or a view.

    `sequence_by` is an expression, or a list of columns. The two conditions are SQL. The default type is 1, and the
    flow has its target's name. A database has its own keys and sequence.
    """
    clauses = [
        _heading(name or target, comment),
        f"AUTO CDC {'ONCE ' if once else ''}INTO {_sql.dotted_name(target)}",
        f"FROM STREAM({_sql.dotted_name(source)})",
    ]
    if keys is not None:
        clauses.append(f"KEYS {_sql.name_list(keys)}")
    if ignore_null_updates:
        clauses.append("IGNORE NULL UPDATES")
    if apply_as_deletes is not None:
        clauses.append(f"APPLY AS DELETE WHEN {_sql.enclosed(apply_as_deletes)}")
    if apply_as_truncates is not None:
        clauses.append(f"APPLY AS TRUNCATE WHEN {_sql.enclosed(apply_as_truncates)}")
    if sequence_by is not None:
        clauses.append(f"SEQUENCE BY {_sequence(sequence_by)}")
    clauses += _column_clauses("COLUMNS", column_list, except_column_list)
    if stored_as_scd_type is not None:
        clauses.append(f"STORED AS SCD TYPE {_number(stored_as_scd_type)}")
    clauses += _column_clauses("TRACK HISTORY ON", track_history_column_list, track_history_except_column_list)

    statement = _sql.Statement(caller())
    statement.add("\n".join(clauses))
    _registry.current().statements.append(statement)


def create_step_flow(name: str, *, source: str, steps: Sequence[Step], **options: object) -> None:
    """Declare a flow as the pipeline file does, for the steps that SQL has no words for.

    `source` is the flow's `from`. A step is a dictionary, such as {"where": "amount > 0"}, or a call of an
    `arrow_udf`. The options are the flow's other keys, such as `into` and `trigger`.
    """
    if "from" in options:
        raise TypeError("create_step_flow() takes `from` as its argument source")
    if not isinstance(name, str):
        raise TypeError(f"a name must be a str, not {type(name).__name__}")
    _registry.current().step_flows.append(StepFlow(caller(), name, source, list(steps), options))


def _heading(flow: str, comment: str | None) -> str:
    described = "" if comment is None else f" COMMENT {_sql.string(comment)}"
    return f"CREATE FLOW {_sql.dotted_name(flow)}{described} AS"


def _sequence(sequence_by: str | Sequence[str]) -> str:
    if not isinstance(sequence_by, str):
        return "STRUCT" + _sql.name_list(sequence_by)
    if _STRUCT.fullmatch(sequence_by):  # In parentheses it would be one value, and not the clause's list.
        return sequence_by
    return _sql.enclosed(sequence_by)


def _column_clauses(clause: str, listed: _sql.Names | None, excepted: _sql.Names | None) -> list[str]:
    clauses = []
    if listed is not None:
        clauses.append(f"{clause} {_sql.name_list(listed)}")
    if excepted:
        clauses.append(f"{clause} * EXCEPT {_sql.name_list(excepted)}")
    return clauses


def _number(value: object) -> str:
    text = str(value)
    return text if text.isdecimal() else _sql.name(text)
