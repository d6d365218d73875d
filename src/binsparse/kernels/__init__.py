"""Loops over plain buffers, for the jobs at which NumPy is slow.

The C++ in `cpp/` is optional, so each kernel has a Python fallback ("twin") with the same results.
"""

from __future__ import annotations

import os
from contextlib import suppress
from importlib import import_module
from types import ModuleType

from binsparse.errors import log_warning

#: The compiled extension, or None to use the fallbacks. Read it at each call, as `kernels.native`.
native: ModuleType | None = None
if os.environ.get("BINSPARSE_KERNELS") != "python":
    with suppress(ImportError):
        native = import_module("binsparse.kernels._native")

#: The fallbacks take about a second for this many bytes.
NOTICEABLE_BYTES = 8 << 20
_twin_bytes = 0


def count_twin_work(size: int) -> None:
    """Tally fallback work, and warn once when it is noticeable, unless the user chose Python."""
    global _twin_bytes
    before, _twin_bytes = _twin_bytes, _twin_bytes + size
    if before < NOTICEABLE_BYTES <= _twin_bytes and os.environ.get("BINSPARSE_KERNELS") != "python":
        log_warning(
            "the compiled kernels are missing, so this takes many times as long. To get them, "
            "install a C++17 compiler and reinstall binsparse with pip's --force-reinstall "
            "--no-cache-dir; BINSPARSE_KERNELS=python hides this warning"
        )
