"""The client against a mock, for answers that a pipeline of files cannot give."""

import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow as pa
import pytest

import varve


class Handler(BaseHTTPRequestHandler):
    """The table "gapped" has a warning, and every other is redirected to it."""

    def do_GET(self) -> None:
        if "/gapped/" not in self.path:
            self.send_response(302)
            self.send_header("Location", "/api/v1/tables/gapped/rows")
            self.end_headers()
            return
        self.send_response(200)
        self.send_header("Varve-Warning", r'"\"caf\u00e9\" has a gap"')
        self.end_headers()
        rows = pa.table({"id": [1]})
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, rows.schema) as writer:
            writer.write_table(rows)
        self.wfile.write(stream.getvalue().to_pybytes())


@pytest.fixture
def client() -> Iterator[varve.Client]:
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield varve.Client(f"http://127.0.0.1:{server.server_port}", "token")
        server.shutdown()
        thread.join()


def test_a_gap_gives_the_rows_and_a_warning(client: varve.Client) -> None:
    with pytest.warns(varve.IncompleteWarning, match='^"café" has a gap$'):
        result = client.query("gapped")
    assert result.to_arrow().to_pylist() == [{"id": 1}]


def test_the_token_follows_no_redirect(client: varve.Client) -> None:
    with pytest.raises(varve.QueryError, match="302"):
        client.query("moved")
