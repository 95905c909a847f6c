"""Prints a scan of an Iceberg table as CSV: iceberg_scan.py METADATA SECONDS_FILE FILTER [AS_OF].

Without AS_OF it prints every version, in order and with its bounds. SECONDS_FILE gets
the time from the end of Python's start-up and imports.
"""
import sys
import time

import pyarrow.csv
import pyiceberg.io.pyarrow  # noqa: F401  (or the first scan would import it)
from pyiceberg.expressions import And, GreaterThan, IsNull, LessThanOrEqual, Or, parser
from pyiceberg.table import StaticTable

began = time.perf_counter()
metadata, seconds_file, where, *as_of = sys.argv[1:]
table = StaticTable.from_metadata(metadata)
condition = parser.parse(where or "true")
if as_of:
    at = int(as_of[0])
    valid = And(LessThanOrEqual("__START_AT", at), Or(IsNull("__END_AT"), GreaterThan("__END_AT", at)))
    columns = tuple(name for name in table.schema().column_names if not name.startswith("__"))
    rows = table.scan(And(condition, valid), columns).to_arrow()
else:
    rows = table.scan(condition).to_arrow().sort_by("__START_AT")
pyarrow.csv.write_csv(rows, sys.stdout.buffer)
sys.stdout.buffer.flush()
with open(seconds_file, "w") as out:
    out.write(f"{time.perf_counter() - began:.6f}s")
