"""zarr-python itself, which is optional, and works in a thread of its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from binsparse.errors import require

WAITER = "binsparse waits for Zarr"


def zarr_module() -> Any:
    return require("zarr", "a Zarr container", "'zarr>=3'")


@contextmanager
def finishing_writes() -> Iterator[None]:
    """Zarr's own thread goes on writing after an error or Ctrl-C, into what is being cleared."""

    import asyncio  # Slow to import, and this module is also loaded to look at other files.

    async def wait_for_others() -> None:
        this = asyncio.current_task()
        assert this
        this.set_name(WAITER)
        if others := [task for task in asyncio.all_tasks() if task.get_name() != WAITER]:
            await asyncio.wait(others)

    try:
        yield
    except BaseException:
        # No public call reaches Zarr's event loop.
        import_module("zarr.core.sync").sync(wait_for_others())
        raise
