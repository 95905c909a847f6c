"""What is declared in Python gives the tables that it says."""

import json

from project import PIPELINE_FILE, Project


def test_each_argument_of_auto_cdc_takes_effect(project: Project) -> None:
    project.declare("""
        dp.create_streaming_table("users")
        dp.create_auto_cdc_flow(
            target="users", source="user_feed", keys=["id"], sequence_by="seq", stored_as_scd_type=2,
            apply_as_deletes="op = 'delete' -- gone", ignore_null_updates=True,
            except_column_list=["op"], track_history_except_column_list=["visits", "seq"],
        )
        dp.create_auto_cdc_flow(
            "crm.cities", "user_feed", "id", "struct(seq, id)", column_list=["id", "city", "visits"],
            stored_as_scd_type="2", track_history_column_list=["city"], apply_as_deletes="op = 'delete'",
        )
        dp.create_auto_cdc_flow("latest", "user_feed", ["id"], ["seq", "id"], apply_as_truncates="seq = 3", name="f")
    """)
    users, cities, latest = project.run_and_read(
        "SELECT * EXCLUDE (seq) FROM users__history ORDER BY id, __START_AT",
        "SELECT city FROM crm.cities__history WHERE id = 1 ORDER BY __START_AT",
        "SELECT id, seq FROM latest ORDER BY id",
    )
    assert users == [(1, "Oslo", 2, 1, 4), (1, "Rome", 3, 4, None), (2, "Lima", 1, 2, 5)]
    assert cities == [("Oslo",), (None,), ("Rome",)]
    assert latest == [(1, 4), (2, 5)]


def test_tables_views_and_flows_read_each_other(project: Project) -> None:
    project.declare("""
        @dp.materialized_view(name="spend", comment="By user.", schema="user_id BIGINT, spent DOUBLE")
        def anything():
            return "SELECT user_id, sum(total) AS spent FROM orders GROUP BY user_id;"

        @dp.expect_or_drop("positive", "total > 0")
        @dp.table
        @dp.expect("small", "total < 20")
        def orders():
            return "SELECT * FROM STREAM(halved)"

        @dp.temporary_view()
        def halved():
            return "SELECT id, user_id, total / 4 AS total FROM order_feed -- as Spark divides"

        dp.create_streaming_table("ids", expect_all_or_drop={"first": "id = 1"})
        for feed in ("user_feed", "order_feed"):
            @dp.append_flow(target="ids", name=f"ids_of_{feed}")
            def ids():
                return f"SELECT DISTINCT id, '{feed}' AS feed FROM STREAM({feed})"
    """)
    spend, ids = project.run_and_read("SELECT user_id, spent FROM spend", "SELECT id, feed FROM ids ORDER BY feed")
    assert spend == [(1, 10.0)]
    assert ids == [(1, "order_feed"), (1, "user_feed")]


def test_partition_cols_partition_the_table(project: Project) -> None:
    project.declare("""
        @dp.table(comment="By user.", partition_cols=["user_id"])
        def orders():
            return "SELECT * FROM order_feed"
    """)
    project.pipeline.run_once()
    newest = max(project.folder.glob("warehouse/**/orders*/metadata/*.metadata.json"))
    fields = json.loads(newest.read_bytes())["partition-specs"][-1]["fields"]
    assert [field["name"] for field in fields] == ["user_id_identity"]


def test_an_expectation_can_stop_the_flow(project: Project) -> None:
    project.declare("""
        @dp.table
        @dp.expect_or_fail("no refunds", "total > 0")
        def orders():
            return "SELECT * FROM order_feed"
    """)
    assert "no refunds" in project.failure()


def test_text_stays_text(project: Project) -> None:
    project.env["SECRET"] = "hunter2"
    project.write("users.jsonl", '{"a`b; --": 1, "seq": 1}\n')
    project.declare(r"""
        dp.create_streaming_table("users", comment="it's \\'; CREATE\n/*")
        dp.create_auto_cdc_flow("users", "user_feed", keys=["a`b; --"], sequence_by="seq")

        @dp.table
        @dp.expect("x` EXPECT (false) ON VIOLATION DROP ROW, CONSTRAINT `${SECRET}", "true")
        def from_sql():
            return "SELECT '${SECRET} $${a} 🦊' AS text FROM order_feed WHERE id = 1"

        steps = [{"where": "id = 1"}, {"select": ["'${SECRET}: #\n🦊' AS text"]}]
        dp.create_step_flow("from_steps", source="order_feed", steps=steps, into="lake")
    """)
    users, from_sql, from_steps = project.run_and_read(
        'SELECT "a`b; --" FROM users', "SELECT text FROM from_sql", "SELECT text FROM from_steps"
    )
    assert users == [(1,)]
    assert from_sql == [("${SECRET} $${a} 🦊",)]
    assert from_steps == [("${SECRET}: #\n🦊",)]


def test_python_sql_and_yaml_make_one_pipeline(project: Project) -> None:
    options = "flows: {largest: {into: lake.main.best}}\n"
    project.write("varve.yaml", PIPELINE_FILE.replace("flows.py", "[flows.py, more.sql]") + options)
    project.write("more.sql", "CREATE STREAMING TABLE orders AS SELECT * FROM positive")
    project.write("settings.py", "LEAST = 0\n")
    project.declare("""
        import settings
        print("this is no declaration")

        @dp.temporary_view
        def positive():
            return f"SELECT * FROM order_feed WHERE total > {settings.LEAST}"

        dp.create_step_flow("largest", source="orders", steps=[{"top": {"order_by": ["total DESC"], "limit": 1}}])

        if __name__ == "__main__":
            raise SystemExit("it ran as a script")
    """)
    assert project.run_and_read("SELECT id FROM best") == [[(2,)]]
