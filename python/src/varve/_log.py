"""Passing the JSON log of a varve process on to Python's logging."""

import json
import logging
import subprocess
from collections.abc import Iterator

from varve._errors import CommandError

_logger = logging.getLogger("varve")

_LEVELS = {"DEBUG": logging.DEBUG, "INFO": logging.INFO, "WARN": logging.WARNING, "ERROR": logging.ERROR}


class Log:
    """It remembers the last error, with which a command that fails ends its log."""

    def __init__(self) -> None:
        self._last_error = ""

    def forward(self, process: subprocess.Popen[str]) -> None:
        """Forward the log to its end."""
        for entry in _entries(process):
            self._record(entry)

    def forward_until_serving(self, process: subprocess.Popen[str]) -> str | None:
        """Return the URL that the server announces, or None if it ends first."""
        for entry in _entries(process):
            self._record(entry)
            if "url" in entry and str(entry["msg"]).startswith("serving the console"):
                return str(entry["url"])
        return None

    def failure(self, status: int) -> CommandError:
        return CommandError(self._last_error or f"varve ended with the status {status}", status)

    def _record(self, entry: dict[str, object]) -> None:
        level = _LEVELS.get(str(entry.get("level")), logging.INFO)
        details = [f"{key}={value}" for key, value in entry.items() if key not in ("time", "level", "msg", "fix")]
        text = " ".join([str(entry["msg"]), *details])
        if entry.get("fix"):
            text += f"\n  fix: {entry['fix']}"
        if level == logging.ERROR:
            self._last_error = text
        _logger.log(level, "%s", text)


def _entries(process: subprocess.Popen[str]) -> Iterator[dict[str, object]]:
    for line in process.stderr or ():
        try:
            entry = json.loads(line)
        except ValueError:
            entry = None
        if isinstance(entry, dict) and "msg" in entry:
            yield entry
        else:  # A crash is not reported in JSON.
            yield {"level": "WARN", "msg": line.rstrip()}
