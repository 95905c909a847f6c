"""Declaring tables and views."""

from collections.abc import Mapping
from typing import TypedDict, Unpack, overload

from varve import _expectations, _registry, _sql
from varve._expectations import Decorator
from varve._place import DeclarationError, caller, definition_of, places_of_lines
from varve._registry import Dataset, QueryFunction


class ViewOptions(TypedDict, total=False):
    name: str | None
    comment: str | None


class TableOptions(ViewOptions, total=False):
    schema: str | None
    partition_cols: _sql.Names | None
    cluster_by: _sql.Names | None
    table_properties: Mapping[str, str] | None


@overload
def table(query_function: QueryFunction, /) -> QueryFunction: ...
@overload
def table(**options: Unpack[TableOptions]) -> Decorator: ...
def table(query_function: QueryFunction | None = None, /, **options: Unpack[TableOptions]) -> QueryFunction | Decorator:
    """Declare a streaming table with the rows of the SQL that the function returns. It has the function's name."""
    decorate = _decorator("STREAMING TABLE", **options)
    return decorate if query_function is None else decorate(query_function)


@overload
def materialized_view(query_function: QueryFunction, /) -> QueryFunction: ...
@overload
def materialized_view(**options: Unpack[TableOptions]) -> Decorator: ...
def materialized_view(
    query_function: QueryFunction | None = None, /, **options: Unpack[TableOptions]
) -> QueryFunction | Decorator:
    """Declare a table that always holds the result of the SQL that the function returns."""
    decorate = _decorator("MATERIALIZED VIEW", **options)
    return decorate if query_function is None else decorate(query_function)


@overload
def temporary_view(query_function: QueryFunction, /) -> QueryFunction: ...
@overload
def temporary_view(**options: Unpack[ViewOptions]) -> Decorator: ...
def temporary_view(
    query_function: QueryFunction | None = None, /, **options: Unpack[ViewOptions]
) -> QueryFunction | Decorator:
    """Declare a query that others may read, and that is not stored."""
    decorate = _decorator("TEMPORARY VIEW", **options)
    return decorate if query_function is None else decorate(query_function)


def create_streaming_table(
    name: str,
    *,
    comment: str | None = None,
    schema: str | None = None,
    partition_cols: _sql.Names | None = None,
    cluster_by: _sql.Names | None = None,
    table_properties: Mapping[str, str] | None = None,
    expect_all: Mapping[str, str] | None = None,
    expect_all_or_drop: Mapping[str, str] | None = None,
    expect_all_or_fail: Mapping[str, str] | None = None,
) -> None:
    """Declare a table that gets its rows from `append_flow` or `create_auto_cdc_flow`."""
    dataset = Dataset(
        place=caller(),
        heading=f"CREATE STREAMING TABLE {_sql.dotted_name(name)}",
        clauses=_clauses(comment, partition_cols, cluster_by, table_properties),
        schema=_checked_schema(schema),
        expectations=[
            *_expectations.constraints(expect_all or {}, _expectations.COUNT),
            *_expectations.constraints(expect_all_or_drop or {}, _expectations.DROP),
            *_expectations.constraints(expect_all_or_fail or {}, _expectations.FAIL),
        ],
    )
    _registry.current().statements.append(dataset)


def query_of(function: QueryFunction) -> _sql.Query:
    """Call a decorated function. That is done at once, so one that is defined in a loop sees its own turn's values."""
    if not callable(function):
        raise TypeError('the decorator takes its arguments by keyword, as in name="orders"')
    text: object = function()
    if not isinstance(text, str):
        raise DeclarationError(
            f"the function returns {type(text).__name__}, and not the text of a query",
            'return SQL, as in "SELECT * FROM STREAM(orders)"',
            definition_of(function),
        )
    return _sql.Query(text, places_of_lines(text, function))


def _decorator(kind: str, **options: Unpack[TableOptions]) -> Decorator:
    place = caller()
    unknown = options.keys() - TableOptions.__optional_keys__
    if unknown:
        raise DeclarationError(f"the argument {min(unknown)} is not supported", "remove it", place)
    clauses = _clauses(
        options.get("comment"),
        options.get("partition_cols"),
        options.get("cluster_by"),
        options.get("table_properties"),
    )
    schema = _checked_schema(options.get("schema"))

    def decorate(function: QueryFunction) -> QueryFunction:
        query = query_of(function)
        heading = f"CREATE {kind} {_sql.dotted_name(options.get('name') or function.__name__)}"
        registry = _registry.current()
        registry.dataset_functions.add(function)
        registry.statements.append(Dataset(place, heading, clauses, schema, registry.expectations_of(function), query))
        return function

    return decorate


def _checked_schema(schema: object) -> str | None:
    if schema is not None and not isinstance(schema, str):
        raise TypeError('schema must be text, as in "id BIGINT, name STRING"')
    return schema


def _clauses(
    comment: str | None,
    partition_cols: _sql.Names | None,
    cluster_by: _sql.Names | None,
    table_properties: Mapping[str, str] | None,
) -> list[str]:
    """Spell each argument as Spark's clause for it. Whether a clause is supported is for Varve to say."""
    clauses = []
    if comment is not None:
        clauses.append(f"COMMENT {_sql.string(comment)}")
    if partition_cols:
        clauses.append(f"PARTITIONED BY {_sql.name_list(partition_cols)}")
    if cluster_by:
        clauses.append(f"CLUSTER BY {_sql.name_list(cluster_by)}")
    if table_properties:
        pairs = [f"{_sql.string(key)} = {_sql.string(value)}" for key, value in table_properties.items()]
        clauses.append(f"TBLPROPERTIES ({', '.join(pairs)})")
    return clauses
