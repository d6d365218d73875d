"""The options of the verbs."""

from __future__ import annotations

from contextlib import AbstractContextManager
from numbers import Integral

from binsparse.adapters.request import Request
from binsparse.errors import OptionError
from binsparse.runtime.call import Call, within


def running(
    threads: int | None, max_bytes: int | None, progress: bool = False, check: bool | str = True
) -> AbstractContextManager[Call]:
    for name, value in (("threads", threads), ("max_bytes", max_bytes)):
        if value is not None and (not isinstance(value, Integral | float) or not value >= 1):
            raise OptionError(f"{name} must be a positive number, not {value!r}")
    return within(Call(threads, max_bytes, Request(check=check).verifies_checksums), progress)
