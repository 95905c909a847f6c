"""Running the varve program on a pipeline file."""

import os
import ssl
import subprocess
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from varve._client import Client
from varve._errors import CommandError, VarveError
from varve._log import Log
from varve._sql import Names, as_list

# How many seconds Varve has to finish its batch, once it has been asked to stop. Killing it loses nothing.
_GRACE = 30


class Pipeline:
    """A pipeline file. `binary` is the varve program, and `env` adds to the variables that it inherits.

    Included .py files are run by this Python, unless VARVE_PYTHON names another.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] = "varve.yaml",
        *,
        binary: str | os.PathLike[str] = "varve",
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.path = Path(path).absolute()
        self._binary = os.fspath(binary)
        self._env = dict(env or {})

    def check(self) -> str:
        """Run `varve check` and return its findings. If any is a problem, raise them as a CommandError."""
        return self._output("check")

    def run_once(self, *, flows: Names = (), full_refresh: Names = ()) -> None:
        """Process all that the sources hold, commit, and return. Raise a CommandError if a flow fails.

        Varve's log goes to the logger "varve" as it is written. An interrupt stops Varve before it is passed on.
        """
        arguments = ["run", "--once", "--log-format=json"]
        arguments += [f"--flow={flow}" for flow in as_list(flows)]
        arguments += [f"--full-refresh={flow}" for flow in as_list(full_refresh)]
        log = Log()
        with self._start(arguments, stdout=None) as process, _stopping(process):
            log.forward(process)
            status = process.wait()
        if status != 0:
            raise log.failure(status)

    @contextmanager
    def connect(self, *, ssl_context: ssl.SSLContext | None = None) -> Iterator[Client]:
        """Run `varve serve` for the length of a with block, and give a client of it."""
        token = self._output("token")
        log = Log()
        with (
            self._start(["serve", "--log-format=json"], stdout=None) as process,
            ThreadPoolExecutor(max_workers=1) as background,
            _stopping(process),
        ):
            url = log.forward_until_serving(process)
            if url is None:
                raise log.failure(process.wait())
            background.submit(log.forward, process)
            yield Client(url, token, ssl_context=ssl_context)

    def _output(self, command: str) -> str:
        with self._start([command], stdout=subprocess.PIPE) as process, _stopping(process):
            output, errors = process.communicate()
        if process.returncode != 0:
            raise CommandError((output + errors).strip(), process.returncode)
        return output

    def _start(self, arguments: list[str], stdout: int | None) -> subprocess.Popen[str]:
        try:
            return subprocess.Popen(
                [self._binary, *arguments, f"--config={self.path}"],
                env={"VARVE_PYTHON": sys.executable, **os.environ, **self._env},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise VarveError(
                f"cannot start {self._binary}: {error.strerror}\n  fix: put varve on PATH, or give its path as binary"
            ) from error


@contextmanager
def _stopping(process: subprocess.Popen[str]) -> Iterator[None]:
    """See that a process has ended when the block does."""
    try:
        yield
    finally:
        process.terminate()
        try:
            process.wait(_GRACE)
        except subprocess.TimeoutExpired:
            process.kill()
