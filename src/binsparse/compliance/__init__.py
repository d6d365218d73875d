"""The three executables of the official compliance suite, each run with `python -m`.

The suite's own conventions, such as echoing the version, stay in this package.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

import binsparse


def save(path: str, tensor: binsparse.Tensor, version: str | None, **options: Any) -> None:
    """Save with the given version. To the suite, a plain .npz means Binsparse, not SciPy."""
    name = f"{path}.bsp.npz" if path.lower().endswith(".npz") else path
    binsparse.save(name, tensor, compat=version or "0.1.0", **options)
    os.replace(name, path)


def run(main: Callable[..., None], arguments: str) -> None:
    if len(sys.argv) - 1 != len(arguments.split()):
        sys.exit(f"usage: {main.__name__} {arguments}")
    try:
        main(*sys.argv[1:])
    except (binsparse.BinsparseError, OSError) as error:
        sys.exit(f"{main.__name__}: {error}")
