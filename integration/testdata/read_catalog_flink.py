"""Reads a table through a REST catalog with Flink: read_catalog_flink.py STATEMENT TABLE.

STATEMENT creates the catalog. Its input and output are those of read_catalog.py.
"""
import base64
import json
import os
import sys
import uuid
from typing import Any

from pyflink.common import Configuration
from pyflink.table import EnvironmentSettings, TableEnvironment


def start() -> TableEnvironment:
    configuration = Configuration()
    for name, value in {
        "parallelism.default": "1",
        "table.local-time-zone": "UTC",
        "rest.bind-address": "127.0.0.1",
        "jobmanager.bind-host": "127.0.0.1",
        "taskmanager.bind-host": "127.0.0.1",
        "taskmanager.host": "127.0.0.1",
    }.items():
        configuration.set_string(name, value)
    return TableEnvironment.create(
        EnvironmentSettings.new_instance().in_batch_mode().with_configuration(configuration).build())


def selected(name: str, kind: str) -> str:
    """Leaves to Flink the spelling of what would not reach Python whole."""
    if kind.startswith(("TIME", "DATE", "DECIMAL")):
        return f"CAST(`{name}` AS STRING)"
    if kind.startswith("ARRAY"):
        return f"JSON_STRING(`{name}`)"
    return f"`{name}`"


def spell(value: Any, kind: str) -> Any:
    if kind.startswith("ARRAY") and value is not None:
        return json.loads(value)
    if not isinstance(value, (bytes, bytearray)):
        return value
    if kind == "BINARY(16)":  # Flink has no type for a UUID.
        return str(uuid.UUID(bytes=bytes(value)))
    return base64.b64encode(value).decode()


def main() -> None:
    statement, table = sys.argv[1:]
    # Flink's JVM logs to the standard output that it inherits.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    flink = start()
    flink.execute_sql(statement)
    for line in sys.stdin:
        at, column, least = line.split()
        with flink.execute_sql(f"DESCRIBE {table}").collect() as described:
            kinds = {row[0]: row[1] for row in described}
        instant = f"CAST('{at.removesuffix('+00:00').replace('T', ' ')}' AS TIMESTAMP_LTZ(6))"
        query = f"""SELECT {", ".join(selected(name, kind) for name, kind in kinds.items())} FROM {table}
            WHERE {column} >= {least} AND __START_AT <= {instant} AND (__END_AT IS NULL OR __END_AT > {instant})"""
        with flink.execute_sql(query).collect() as found:
            rows = [{name: spell(value, kinds[name]) for name, value in zip(kinds, row, strict=True)} for row in found]
        print(json.dumps(rows), file=answers, flush=True)


main()
