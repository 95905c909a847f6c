"""Reads a table through a REST catalog with DuckDB: read_catalog_duckdb.py ATTACH TABLE.

ATTACH is the statement that attaches the catalog. Its input and output are those of read_catalog.py.
"""
import base64
import datetime
import decimal
import importlib.resources
import json
import sys
from typing import Any

import duckdb


def spell(value: Any) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    return str(value)


def connect() -> duckdb.DuckDBPyConnection:
    """Loads the extensions from their Python packages. DuckDB checks their signatures, and downloads nothing."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "extension_directory": "extensions"})
    for name in ("httpfs", "avro", "iceberg"):
        folder = importlib.resources.files(f"duckdb_extension_{name}") / "extensions" / f"v{duckdb.__version__}"
        connection.execute(f"LOAD '{folder / name}.duckdb_extension'")
    return connection


def main() -> None:
    attach, table = sys.argv[1:]
    connection = connect()
    connection.execute(attach)
    for line in sys.stdin:
        at, column, least = line.split()
        result = connection.execute(f"""SELECT * FROM {table} WHERE {column} >= {least}
            AND __START_AT <= TIMESTAMPTZ '{at}' AND (__END_AT IS NULL OR __END_AT > TIMESTAMPTZ '{at}')""")
        names = [description[0] for description in result.description]
        print(json.dumps([dict(zip(names, row)) for row in result.fetchall()], default=spell), flush=True)


main()
