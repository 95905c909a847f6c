"""TPC-H on DuckDB alone. The data and the queries are made by DuckDB's own generator.

tpch.py generate FOLDER SCALE writes each table three times: plain/T.parquet is the state that is asked about,
first/T.parquet has the same rows as events, and later/T.parquet has a change of every third row.

tpch.py query FOLDER runs each query on the plain files, once to warm up and once timed, and prints JSON.
"""

import importlib.resources
import json
import pathlib
import sys
import time

import duckdb

TABLES = ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"]


def connect() -> duckdb.DuckDBPyConnection:
    """Loads the generator from its Python package. DuckDB checks its signature, and downloads nothing."""
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    folder = importlib.resources.files("duckdb_extension_tpch") / "extensions" / f"v{duckdb.__version__}"
    db.execute(f"LOAD '{folder}/tpch.duckdb_extension'; SET enable_progress_bar = false")
    return db


def generate(db: duckdb.DuckDBPyConnection, folder: pathlib.Path, scale: float) -> None:
    db.execute(f"CALL dbgen(sf = {scale})")
    for table in TABLES:
        comment = db.table(table).columns[-1]
        for part, rows in {
            "plain": f"FROM {table}",
            "first": f"SELECT *, TIMESTAMPTZ '2026-01-01 00:00:00Z' AS seq FROM {table}",
            "later": f"""SELECT * REPLACE ({comment} || ' again' AS {comment}), TIMESTAMPTZ '2026-02-01 00:00:00Z' AS seq
                FROM {table} WHERE hash(rowid) % 3 = 0""",
        }.items():
            (folder / part).mkdir(exist_ok=True)
            db.execute(f"COPY ({rows}) TO '{folder / part / table}.parquet'")


def query(db: duckdb.DuckDBPyConnection, folder: pathlib.Path) -> None:
    for table in TABLES:
        db.execute(f"CREATE VIEW {table} AS FROM '{folder / 'plain' / table}.parquet'")
    answers = []
    for (sql,) in db.execute("SELECT query FROM tpch_queries() ORDER BY query_nr").fetchall():
        db.execute(sql).fetchall()
        began, cpu = time.perf_counter(), time.process_time()
        rows = db.execute(sql).fetchall()
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        answers.append({"sql": sql, "seconds": seconds, "cpu": cpu, "rows": [["" if v is None else str(v) for v in row] for row in rows]})
    json.dump({"version": duckdb.__version__, "answers": answers}, sys.stdout)


if sys.argv[1] == "generate":
    generate(connect(), pathlib.Path(sys.argv[2]), float(sys.argv[3]))
else:
    query(connect(), pathlib.Path(sys.argv[2]))
