"""One thread for side jobs. Python's own executor refuses work once the main thread has ended."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, TypeVar

from binsparse.runtime.call import Call, within
from binsparse.runtime.threads import try_to_start

Result = TypeVar("Result")


class BackgroundThread:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self.thread = threading.Thread(target=self._serve, name="binsparse", daemon=True)

    def _serve(self) -> None:
        with within(Call(threads=1)):
            for job, future in iter(self._jobs.get, None):
                try:
                    result = job()
                    del job  # Freeing an h5py object later would wait for h5py's lock.
                    future.set_result(result)
                except BaseException as error:
                    future.set_exception(error)

    def submit(self, job: Callable[[], Result]) -> Future[Result]:
        """Jobs run in the order in which they come."""
        future: Future[Result] = Future()
        if self.thread.is_alive():
            self._jobs.put((job, future))
        else:
            future.set_result(job())
        return future

    def finish(self) -> None:
        self._jobs.put(None)
        if self.thread.is_alive():
            self.thread.join()


_current: ContextVar[BackgroundThread | None] = ContextVar("background", default=None)


@contextmanager
def background_thread() -> Iterator[BackgroundThread]:
    """Nested blocks share one thread, so that the caller keeps a core to itself."""
    if background := _current.get():
        yield background
        return
    background = BackgroundThread()
    token = _current.set(background)
    try:
        try_to_start(background.thread)
        yield background
    finally:
        _current.reset(token)
        background.finish()
