"""Running the user's file, in a process that Varve has started and whose standard output it reads."""

import os
import sys
from io import BufferedWriter
from pathlib import Path
from types import ModuleType

from varve import _registry

# It is not __main__, so a file may also be a script that runs its own pipeline.
_MODULE_NAME = "__varve_flows__"


def reserve_standard_output() -> BufferedWriter:
    """Return standard output, and send all that is printed from now on, also by C libraries, to standard error."""
    reserved = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = sys.stderr
    return reserved


def load(file: str) -> _registry.Registry:
    """Run a file, which may import the modules beside it, and return what it declares."""
    path = Path(file)
    module = ModuleType(_MODULE_NAME)
    module.__file__ = file
    sys.modules[_MODULE_NAME] = module
    sys.path.insert(0, str(path.parent))
    sys.argv = [file]
    with _registry.collecting() as registry:
        exec(compile(path.read_bytes(), file, "exec"), module.__dict__)
    return registry
