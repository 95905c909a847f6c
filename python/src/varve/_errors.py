"""The errors and the warning that a caller can catch."""


class VarveError(Exception):
    """Varve could not be reached, or could not do what was asked."""


class CommandError(VarveError):
    """A command failed. The message has what it printed, and `status` is 2 for a mistake in the pipeline."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message, status)  # A scheduler may pickle the error, which needs all its arguments.
        self.message = message
        self.status = status

    def __str__(self) -> str:
        return self.message


class QueryError(VarveError):
    """The server refused a request. `status` is that of HTTP, and `sqlstate` is empty unless SQL failed."""

    def __init__(self, message: str, status: int, fix: str = "", sqlstate: str = "") -> None:
        super().__init__(message, status, fix, sqlstate)
        self.message = message
        self.status = status
        self.fix = fix
        self.sqlstate = sqlstate

    def __str__(self) -> str:
        return f"{self.message}\n  fix: {self.fix}" if self.fix else self.message


class IncompleteWarning(UserWarning):
    """The rows may be incomplete, as when the instant is in a gap or past the table's progress."""
