"""Declare tables, views and flows, with the names of Spark's Declarative Pipelines.

List the file under `include` in the pipeline file. Varve then runs it whenever it loads the flows::

    from varve import pipelines as dp

    dp.create_streaming_table("users")
    dp.create_auto_cdc_flow(target="users", source="feed", keys=["id"], sequence_by="seq", stored_as_scd_type=2)
"""

from varve._datasets import create_streaming_table, materialized_view, table, temporary_view
from varve._expectations import (
    expect,
    expect_all,
    expect_all_or_drop,
    expect_all_or_fail,
    expect_or_drop,
    expect_or_fail,
)
from varve._flows import append_flow, create_auto_cdc_flow, create_step_flow
from varve._functions import ArrowFunction, FunctionCall, arrow_udf

__all__ = [
    "ArrowFunction",
    "FunctionCall",
    "append_flow",
    "arrow_udf",
    "create_auto_cdc_flow",
    "create_step_flow",
    "create_streaming_table",
    "expect",
    "expect_all",
    "expect_all_or_drop",
    "expect_all_or_fail",
    "expect_or_drop",
    "expect_or_fail",
    "materialized_view",
    "table",
    "temporary_view",
]
