import os
from pathlib import Path

import pytest

from project import CHECKOUT, Project


@pytest.fixture(scope="session")
def binary() -> Path:
    """The varve program, with SQL."""
    path = Path(os.environ.get("VARVE_SQL_BIN") or CHECKOUT / "varve")
    if not path.is_file():
        pytest.fail(f"{path} is missing\n  fix: run make test-python, or set VARVE_SQL_BIN")
    return path


@pytest.fixture
def project(tmp_path: Path, binary: Path) -> Project:
    return Project(tmp_path / "my ${project}", binary)
