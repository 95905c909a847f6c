"""A mistake is refused, at its line in Python."""

import pytest

from project import Project

CDC = 'dp.create_auto_cdc_flow("t", "user_feed", ["id"], '

MISTAKES = {
    "STORED AS SCD TYPE 1 or 2": CDC + '"seq", stored_as_scd_type=3)  # here',
    "COLUMNS is given twice": CDC + '"seq", column_list=["id"], except_column_list=["op"])  # here',
    "ONCE is not supported": CDC + '"seq", once=True)  # here',
    "unexpected keyword argument 'system_sequence_by'": CDC + '"seq", system_sequence_by="at")  # here',
    'unexpected ")"': CDC + '"seq STORED AS SCD TYPE 2")  # here',
    "sequence_by": CDC + ")  # here",
    "must be a str, not int": CDC + '"seq", apply_as_deletes=1)  # here',
    "use order_feed or user_feed": 'dp.create_auto_cdc_flow("t", "user_fed", ["id"], "seq")  # here',
    "CLUSTER BY is not supported": 'dp.create_streaming_table("t", cluster_by=["id"])  # here',
    "TBLPROPERTIES is not supported": 'dp.create_streaming_table("t", table_properties={"a": "hunter2"})  # here',
    "the nearest known key is trigger": 'dp.create_step_flow("t", source="user_feed", steps=[], triger="1s")  # here',
    "of the type set": 'dp.create_step_flow("t", source="user_feed", steps=[{"drop": {"op"}}])  # here',
    "SyntaxError": 'password = "hunter2" +  # here',
    "JSONDecodeError": 'import json\njson.loads("hunter2")  # here',
    "SystemExit": "raise SystemExit(0)  # here",
    "the argument spark_conf is not supported": """
        @dp.table(spark_conf={"password": "hunter2"})  # here
        def t():
            return "SELECT * FROM user_feed"
    """,
    "returns list, and not the text of a query": """
        @dp.table  # here
        def t():
            return []
    """,
    "not on a table or a view": """
        @dp.append_flow(target="t")
        @dp.expect("known", "id > 0")  # here
        def f():
            return "SELECT * FROM user_feed"
    """,
    "ends too soon": """
        @dp.table
        @dp.expect("fine", "id > 0")
        @dp.expect("broken", "id >")  # here
        def t():
            return "SELECT * FROM user_feed"
    """,
    "a second statement": """
        @dp.table
        def t():
            return "SELECT * FROM user_feed; CREATE STREAMING TABLE u AS SELECT * FROM user_feed"  # here
    """,
    "ROLLUP": """
        if True:
            @dp.materialized_view
            def t():
                return '''
                    SELECT city, count(*) AS n
                    FROM user_feed
                    GROUP BY ROLLUP (city) -- here
                '''
    """,
}


@pytest.mark.parametrize("expected", MISTAKES)
def test_a_mistake_is_refused_at_its_line(project: Project, expected: str) -> None:
    project.declare(MISTAKES[expected])
    refusal = project.refusal()
    assert project.marked_place() + ": " in refusal
    assert expected in refusal
    assert "fix: " in refusal
    assert "hunter2" not in refusal


def test_a_mistake_in_an_imported_module_is_placed_there(project: Project) -> None:
    project.write("shared.py", f'from varve import pipelines as dp\n\n{CDC}"seq", once=True)  # here\n')
    project.declare("import shared")
    assert project.marked_place("shared.py") + ": ONCE" in project.refusal()


def test_a_missing_python_names_the_variable(project: Project) -> None:
    project.declare(CDC + '"seq")')
    project.env["VARVE_PYTHON"] = str(project.folder / "no-python")
    refusal = project.refusal()
    assert "varve.yaml:7: cannot run flows.py" in refusal
    assert "set VARVE_PYTHON" in refusal
