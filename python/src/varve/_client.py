"""Reading tables over the HTTP API of `varve run` or `varve serve`."""

from __future__ import annotations

import ast
import http.client
import json
import ssl
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode, urlsplit

from varve._errors import IncompleteWarning, QueryError, VarveError

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa

# A datetime with no zone is UTC. A number is a value of a feed's sequence, and text is what --as-of takes.
Instant = str | date | int | Decimal
Parameter = str | bool | int | float | Decimal | date | None


@dataclass(frozen=True)
class Result:
    """The rows of a query, all in memory."""

    _table: pa.Table

    def to_arrow(self) -> pa.Table:
        return self._table

    def to_pandas(self) -> pd.DataFrame:
        """Convert by pyarrow's rules, under which a column of integers that has a NULL becomes floats."""
        return self._table.to_pandas()

    def to_polars(self) -> pl.DataFrame:
        import polars as pl

        return pl.DataFrame(self._table)


class Client:
    """A client of the server at `url`, such as http://127.0.0.1:7420, with the token that `varve token` prints.

    It uses no proxy and follows no redirect, so the token goes to that server alone. `timeout` is in seconds.
    """

    def __init__(
        self, url: str, token: str, *, timeout: float | None = None, ssl_context: ssl.SSLContext | None = None
    ) -> None:
        self._url = urlsplit(url)
        self._token = token.strip()
        self._timeout = timeout
        self._ssl_context = ssl_context
        # Neither value is shown: either may hold a secret.
        if self._url.scheme not in ("http", "https") or not self._url.hostname or "@" in self._url.netloc:
            raise ValueError("the URL must be http://HOST:PORT or https://HOST:PORT, with no user or password")
        if not self._token.isprintable():
            raise ValueError("the token has a line break or another control character")

    def query(
        self,
        table: str,
        *,
        as_of: Instant | None = None,
        where: str | None = None,
        columns: Sequence[str] | None = None,
        limit: int | None = None,
    ) -> Result:
        """Return a table's current rows, or those that were valid at `as_of`, in the order of their keys."""
        options = {"as_of": as_of, "where": where, "columns": _column_list(columns), "limit": limit}
        return self._read(f"tables/{quote(table, safe='')}/rows", options)

    def history(
        self, table: str, *, where: str | None = None, columns: Sequence[str] | None = None, limit: int | None = None
    ) -> Result:
        """Return every version of a table's rows, with `__START_AT` and `__END_AT`."""
        options = {"where": where, "columns": _column_list(columns), "limit": limit}
        return self._read(f"tables/{quote(table, safe='')}/history", options)

    def sql(
        self,
        query: str,
        parameters: Sequence[Parameter] = (),
        *,
        as_of: Instant | None = None,
        target: str | None = None,
    ) -> Result:
        """Run SQL with all its tables at one instant. The parameters stand for $1, $2 and so on."""
        body = json.dumps({"query": query, "parameters": list(parameters)}, default=_parameter_text, allow_nan=False)
        return self._read("sql", {"as_of": as_of, "target": target}, body.encode())

    def _read(self, resource: str, options: Mapping[str, Instant | None], body: bytes | None = None) -> Result:
        import pyarrow as pa  # Declaring flows imports this module, and should not wait for pyarrow.

        given = {key: _text(value) for key, value in options.items() if value is not None}
        path = f"{self._url.path.rstrip('/')}/api/v1/{resource}?{urlencode({**given, 'format': 'arrow'})}"
        response, content = self._exchange(path, body)
        if response.status != http.HTTPStatus.OK:
            raise _refusal(response, content)
        for quoted in response.headers.get_all("Varve-Warning", []):
            # Go's quoting of ASCII is also Python's.
            warnings.warn(ast.literal_eval(quoted), IncompleteWarning, stacklevel=3)
        return Result(pa.ipc.open_stream(content).read_all())

    def _exchange(self, path: str, body: bytes | None) -> tuple[http.client.HTTPResponse, bytes]:
        address = self._url.netloc
        connection: http.client.HTTPConnection
        if self._url.scheme == "https":
            connection = http.client.HTTPSConnection(address, timeout=self._timeout, context=self._ssl_context)
        else:
            connection = http.client.HTTPConnection(address, timeout=self._timeout)
        headers = {"Authorization": f"Bearer {self._token}".encode(), "Content-Type": b"application/json"}
        try:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response, response.read()
        except (OSError, http.client.HTTPException) as error:
            raise VarveError(f"no answer from {address}: {error}") from error
        finally:
            connection.close()


def _text(value: Instant) -> str:
    return value.isoformat() if isinstance(value, date) else str(value)


def _parameter_text(value: object) -> str:
    if not isinstance(value, date | Decimal):
        raise TypeError(f"a parameter cannot be a {type(value).__name__}")
    return _text(value)


def _column_list(columns: Sequence[str] | None) -> str | None:
    if columns is None or isinstance(columns, str):
        return columns
    return ",".join(columns)


def _refusal(response: http.client.HTTPResponse, content: bytes) -> QueryError:
    try:
        refusal = json.loads(content)
        return QueryError(refusal["error"], response.status, refusal.get("fix", ""), refusal.get("sqlstate", ""))
    except (ValueError, KeyError, TypeError):  # It is not Varve that has answered.
        return QueryError(f"the server answered {response.status} {response.reason}", response.status)
