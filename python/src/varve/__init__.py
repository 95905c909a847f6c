"""Varve from Python: `varve.pipelines` declares flows, `Pipeline` runs them, and `Client` reads their tables."""

from varve._client import Client, Result
from varve._errors import CommandError, IncompleteWarning, QueryError, VarveError
from varve._pipeline import Pipeline

__all__ = ["Client", "CommandError", "IncompleteWarning", "Pipeline", "QueryError", "Result", "VarveError"]
