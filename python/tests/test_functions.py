"""Functions of Arrow arrays, in flows."""

import logging
from typing import Any

import pyarrow as pa
import pytest

from project import Project
from varve import pipelines as dp

SCORING = """
import logging
import pyarrow as pa

def recurse(depth):
    return 1 / 0 if depth == 0 else again(depth - 1)

def again(depth):
    return recurse(depth)

@dp.arrow_udf(pa.int64())
def score(total):
    {body}

dp.create_step_flow("scored", source="order_feed", steps=[{step}], into="lake")
"""


def declare_scoring(project: Project, body: str, step: str = 'score("total")') -> None:
    project.declare(SCORING.format(body=body, step=step))


def test_a_function_adds_or_replaces_a_column(project: Project, caplog: pytest.LogCaptureFixture) -> None:
    caplog.set_level(logging.INFO, "varve")
    body = 'print("printed"); logging.info("logged"); return [2 * each for each in total.to_pylist()]'
    declare_scoring(project, body, 'score("total"), score("score").alias("total")')
    assert project.run_and_read("SELECT total, score FROM scored ORDER BY id") == [[(40, 20), (120, 60), (-20, -10)]]
    assert "line=printed" in caplog.text
    assert "line=INFO logged" in caplog.text


def test_a_query_reads_what_functions_return_from_numpy_and_pandas(project: Project) -> None:
    project.declare("""
        import pyarrow as pa

        halve = dp.arrow_udf(pa.float64())(lambda total: total.to_numpy() / 2)
        label = dp.arrow_udf(pa.string())(lambda total: total.to_pandas().map({10: "small", 30: "large"}))
        steps = [halve("total").alias("half"), label("total").alias("size")]
        dp.create_step_flow("scored", source="order_feed", steps=steps, trigger="real-time")

        @dp.materialized_view
        def sizes():
            return "SELECT size, sum(half) AS half FROM scored GROUP BY size"
    """)
    (sizes,) = project.run_and_read("SELECT size, half FROM sizes ORDER BY size")
    assert sizes == [("large", 15.0), ("small", 5.0), (None, -2.5)]


def test_a_full_refresh_scores_all_rows_again(project: Project) -> None:
    declare_scoring(project, "return total")
    project.pipeline.run_once()
    declare_scoring(project, "return [0] * len(total)")
    assert project.run_and_read("SELECT sum(score) FROM scored") == [[(35,)]]
    project.pipeline.run_once(full_refresh="scored")
    assert project.run_and_read("SELECT sum(score) FROM scored") == [[(0,)]]


def test_the_error_has_the_log_lines_and_the_traceback(project: Project) -> None:
    declare_scoring(project, 'logging.warning("no model yet"); raise KeyError("weights")  # here')
    failure = project.failure()
    assert "WARNING no model yet" in failure
    assert "Traceback (most recent call last):" in failure
    assert "KeyError: 'weights'" in failure
    assert project.marked_place() in failure
    assert "_worker.py" not in failure


def test_the_error_names_the_function_below_a_long_traceback(project: Project) -> None:
    declare_scoring(project, "return recurse(30)")
    assert "score failed with ZeroDivisionError at " in project.failure()


@pytest.mark.parametrize(
    ("body", "step", "expected"),
    [
        ("return [1] * 7", 'score("total")', "score returned 7 values for "),
        ("return [0.5] * len(total)", 'score("total")', "score did not return an array of int64"),
        ("return None", 'score("total")', "it returned one NoneType"),
        ("return total", 'score("totl")', "'totl', and the rows have only id, user_id, total"),
        ("import time; time.sleep(60)", 'score("total").with_timeout("100ms")', "did not answer within 100ms"),
    ],
)
def test_a_function_that_does_not_fit_stops_the_flow(project: Project, body: str, step: str, expected: str) -> None:
    declare_scoring(project, body, step)
    assert expected in project.failure()


def test_a_function_can_be_tested_without_varve() -> None:
    @dp.arrow_udf(pa.bool_())
    def is_missing(values: "pa.Array[Any]") -> pa.BooleanArray:
        return values.is_null()

    assert is_missing.func(pa.array([1, None])).to_pylist() == [False, True]
