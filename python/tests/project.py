"""A folder with a pipeline file and two feeds, to which a test adds its flows."""

import json
import sys
import textwrap
from pathlib import Path
from typing import Any

import pytest

import varve

CHECKOUT = Path(__file__).parents[2]

# Tests must never find real cloud credentials, or go looking for them.
NO_CLOUD = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}

PIPELINE_FILE = """\
sources:
  user_feed: {type: file, path: users*.jsonl, settle: 1ms}
  order_feed: {type: file, path: orders*.jsonl, settle: 1ms}
targets:
  lake: {type: iceberg, warehouse: ./warehouse}
listen: {address: "127.0.0.1:0", sql: "127.0.0.1:0"}
include: flows.py
"""

USERS = [
    {"id": 1, "city": "Oslo", "visits": 1, "op": "insert", "seq": 1},
    {"id": 2, "city": "Lima", "visits": 1, "op": "insert", "seq": 2},
    {"id": 1, "city": None, "visits": 2, "op": "update", "seq": 3},
    {"id": 1, "city": "Rome", "visits": 3, "op": "update", "seq": 4},
    {"id": 2, "city": None, "visits": None, "op": "delete", "seq": 5},
]
ORDERS = [
    {"id": 1, "user_id": 1, "total": 10},
    {"id": 2, "user_id": 1, "total": 30},
    {"id": 3, "user_id": 2, "total": -5},
]


class Project:
    def __init__(self, folder: Path, binary: Path) -> None:
        folder.mkdir()
        self.folder = folder
        self.binary = binary
        self.env = {**NO_CLOUD, "PYTHONPATH": str(CHECKOUT / "python" / "src"), "VARVE_PYTHON": sys.executable}
        self.write("varve.yaml", PIPELINE_FILE)
        self.write("users.jsonl", "".join(json.dumps(row) + "\n" for row in USERS))
        self.write("orders.jsonl", "".join(json.dumps(row) + "\n" for row in ORDERS))

    @property
    def pipeline(self) -> varve.Pipeline:
        return varve.Pipeline(self.folder / "varve.yaml", binary=self.binary, env=self.env)

    def write(self, name: str, text: str) -> None:
        (self.folder / name).write_text(text, encoding="utf-8")

    def declare(self, code: str) -> None:
        """Write flows.py. The code follows the import of dp."""
        self.write("flows.py", "from varve import pipelines as dp\n" + textwrap.dedent(code))

    def marked_place(self, name: str = "flows.py") -> str:
        """Return the place of the line that ends in the comment "here", as an error spells it."""
        lines = (self.folder / name).read_text(encoding="utf-8").splitlines()
        (number,) = [number for number, line in enumerate(lines, 1) if line.endswith(("# here", "-- here"))]
        return f"{name}:{number}"

    def run_and_read(self, *queries: str) -> list[list[tuple[Any, ...]]]:
        self.pipeline.run_once()
        with self.pipeline.connect() as client:
            tables = [client.sql(query).to_arrow() for query in queries]
        return [[tuple(row.values()) for row in table.to_pylist()] for table in tables]

    def refusal(self) -> str:
        """Return the mistake that `varve check` finds in the declarations."""
        with pytest.raises(varve.CommandError) as caught:
            self.pipeline.check()
        assert caught.value.status == 2
        return str(caught.value)

    def failure(self) -> str:
        """Return the error with which a run ends."""
        with pytest.raises(varve.CommandError) as caught:
            self.pipeline.run_once()
        return str(caught.value)
