"""Loops over plain buffers, for the jobs at which NumPy is slow.

The C++ in `cpp/` is optional, so each kernel has a Python twin that gives the same results.
"""

from __future__ import annotations

import os
from contextlib import suppress
from importlib import import_module
from types import ModuleType

#: The compiled extension, or None where the twins serve. Read it at each call, as `kernels.native`.
native: ModuleType | None = None
if os.environ.get("BINSPARSE_KERNELS") != "python":
    with suppress(ImportError):
        native = import_module("binsparse.kernels._native")
