"""zarr-python itself, which is optional, and works in a thread of its own."""

from __future__ import annotations

from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from binsparse.errors import require

WAITER = "binsparse waits for Zarr"


def zarr_module() -> Any:
    return require("zarr", "a Zarr container", "'zarr>=3'")


def _in_its_loop(call: Coroutine[Any, Any, Any]) -> Any:
    """No public function reaches Zarr's event loop."""
    return import_module("zarr.core.sync").sync(call)


def has_chunk(array: Any, number: int) -> bool:
    chunk = array.store_path / array.metadata.encode_chunk_key((number,))
    return bool(_in_its_loop(chunk.exists()))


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
        _in_its_loop(wait_for_others())
        raise
