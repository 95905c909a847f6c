"""Running a pipeline, and reading its tables."""

import pickle
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import pytest

import varve
from project import Project

PRICES = """\
{"sku": "tea", "price": 4, "at": "2026-01-01T00:00:00Z"}
{"sku": "tea", "price": 5, "at": "2026-02-01T00:00:00Z"}
{"sku": "it's", "price": 9, "at": "2026-02-01T00:00:00Z"}
"""

TWO_FLOWS = """
    dp.create_auto_cdc_flow("prices", "order_feed", ["sku"], "at", stored_as_scd_type=2)
    dp.create_auto_cdc_flow("users", "user_feed", ["id"], "seq", stored_as_scd_type=2)
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory: pytest.TempPathFactory, binary: Path) -> Iterator[varve.Client]:
    project = Project(tmp_path_factory.mktemp("client") / "project", binary)
    project.write("orders.jsonl", PRICES)
    project.declare(TWO_FLOWS)
    project.pipeline.run_once()
    with project.pipeline.connect() as client:
        yield client


@pytest.mark.parametrize(
    ("as_of", "price"),
    [
        (None, 5),
        ("2026-01-15", 4),
        (datetime(2026, 1, 15).date(), 4),
        (datetime(2026, 2, 1), 5),
        (datetime(2026, 2, 1, 0, 30, tzinfo=timezone(timedelta(hours=1))), 4),
    ],
)
def test_a_table_is_read_as_of_an_instant(client: varve.Client, as_of: str | datetime | None, price: int) -> None:
    queried = client.query("prices", as_of=as_of, where="sku = 'tea'", columns=["price"])
    selected = client.sql("SELECT price FROM prices WHERE sku = 'tea'", as_of=as_of)
    assert queried.to_arrow().to_pylist() == [{"price": price}]
    assert selected.to_arrow().to_pylist() == [{"price": price}]


def test_an_instant_may_be_a_number_of_the_sequence(client: varve.Client) -> None:
    assert client.query("users", as_of=2).to_arrow()["city"].to_pylist() == ["Oslo", "Lima"]
    assert client.query("users", as_of=0).to_arrow().num_rows == 0


def test_a_result_converts_to_pandas_and_polars(client: varve.Client) -> None:
    history = client.history("main.prices", where="sku = 'tea'")
    starts = [datetime(2026, 1, 1, tzinfo=UTC), datetime(2026, 2, 1, tzinfo=UTC)]
    assert history.to_pandas()["__START_AT"].tolist() == starts
    assert history.to_polars()["__START_AT"].to_list() == starts


def test_parameters_stay_values(client: varve.Client) -> None:
    query = 'SELECT price FROM prices WHERE sku = $1 AND "at" >= $2 AND price > $3'
    result = client.sql(query, ["it's", datetime(2026, 2, 1, tzinfo=UTC), Decimal(8)])
    assert result.to_arrow().to_pylist() == [{"price": 9}]


def test_a_refusal_has_the_servers_words(client: varve.Client) -> None:
    with pytest.raises(varve.QueryError, match="nowhere") as caught:
        client.sql("SELECT * FROM nowhere")
    assert caught.value.sqlstate == "42P01"
    with pytest.raises(varve.QueryError, match=r"(?s)pricez.*fix: "):
        client.query("pricez")


def test_the_server_ends_with_its_block(project: Project) -> None:
    with project.pipeline.connect() as client:
        assert client.sql("SELECT 1 AS n").to_arrow().to_pylist() == [{"n": 1}]
    with pytest.raises(varve.VarveError, match="no answer from"):
        client.sql("SELECT 1")


@pytest.mark.parametrize(("url", "token"), [("http://a:hunter2@127.0.0.1", "t"), ("http://127.0.0.1", "hunter2\nx")])
def test_a_bad_url_or_token_is_not_shown(url: str, token: str) -> None:
    with pytest.raises(ValueError, match="the ") as caught:
        varve.Client(url, token)
    assert "hunter2" not in str(caught.value)


def test_a_run_takes_only_the_flows_that_it_names(project: Project) -> None:
    project.declare(TWO_FLOWS)  # The orders have no sku, so prices cannot run.
    project.pipeline.run_once(flows="users")
    with project.pipeline.connect() as client:
        assert client.query("users").to_arrow().num_rows == 2
    assert "sku" in project.failure()


def test_a_failed_run_can_be_sent_to_another_process(project: Project) -> None:
    project.declare("dp.create_streaming_table()")
    with pytest.raises(varve.CommandError, match=r"flows\.py:2: TypeError") as caught:
        project.pipeline.run_once()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.status, str(copy)) == (2, str(caught.value))


def test_a_missing_binary_names_the_fix(tmp_path: Path) -> None:
    with pytest.raises(varve.VarveError, match="put varve on PATH"):
        varve.Pipeline(binary=tmp_path / "varve").run_once()
