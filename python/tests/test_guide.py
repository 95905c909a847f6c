"""The guide is followed as a reader follows it, in a new virtual environment."""

import os
import re
import shlex
import shutil
import subprocess
import venv
from pathlib import Path

from project import CHECKOUT, NO_CLOUD

BLOCK = re.compile(r"(?:as `([^`\n]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)

# The libraries come from the tests' own Python. To pip, this value turns the isolation of builds off.
OFFLINE_PIP = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_QUIET": "1"}


def test_the_guide_gives_the_training_set_that_it_shows(tmp_path: Path, binary: Path) -> None:
    script = []
    shown = ""
    for name, language, text in BLOCK.findall((CHECKOUT / "docs/guides/training-set.md").read_text(encoding="utf-8")):
        if name:
            script.append(f"printf %s {shlex.quote(text)} >{shlex.quote(name)}")
        elif language == "sh":
            script.append(text)
        else:
            shown += text

    shutil.copytree(CHECKOUT / "python", tmp_path / "python", ignore=shutil.ignore_patterns(".*", "build"))
    venv.create(tmp_path / "venv", system_site_packages=True, symlinks=True)
    programs = tmp_path / "venv" / "bin"
    (programs / "varve").symlink_to(binary)
    inherited = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "VARVE_PYTHON")}
    env = {**inherited, **NO_CLOUD, **OFFLINE_PIP, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}

    ran = subprocess.run(["sh", "-ec", "\n".join(script)], cwd=tmp_path, env=env, capture_output=True, text=True)

    assert ran.returncode == 0, ran.stderr
    assert "score" in shown
    assert ran.stdout == shown
    assert list((tmp_path / "venv").glob("lib/*/site-packages/varve/py.typed"))
