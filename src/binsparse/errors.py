"""Exceptions, log messages, and the context manager that adds the file's name to an error."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Iterable
from contextlib import ContextDecorator
from typing import Any

#: A hint for errors about size limits, which a table's integer ids often exceed.
TABLE_IDS_HINT = (
    "if these are the ids of a table, open_table numbers them with ids='names' (--ids names)"
)


class BinsparseError(Exception):
    """The base of every error that this library raises about a file or an array."""

    _located = False

    def __str__(self) -> str:
        # KeyError, which one subclass also derives from, would quote the message.
        return str(self.args[0]) if self.args else ""


class FormatError(BinsparseError, ValueError):
    """A file is damaged, contradicts itself, or is not of a kind that we read."""


class ConversionError(BinsparseError, ValueError, TypeError):
    """The target (a file, a format, a type or a library) cannot hold this data."""


class LimitError(BinsparseError, ValueError):
    """A size exceeds one of the documented limits, such as `max_bytes`."""


class OptionError(BinsparseError, ValueError):
    """An argument has an invalid value, or one that does not apply here."""


class NotFoundError(BinsparseError, KeyError):
    """A group, key or variable is not in the file."""


class MissingPackageError(BinsparseError, ImportError):
    """An optional dependency is not installed."""


class DeviceError(BinsparseError, RuntimeError):
    """There is no usable GPU."""


class NoListingError(OSError):
    """The folder exists, but the server does not list its contents."""


def location(file: str, group: str) -> str:
    return f"{file}, group {group!r}" if group.strip("/") else file


# These two are classes, since `@contextmanager` would cost more than a small read itself.


class located(ContextDecorator):  # noqa: N801
    """Prefix a `BinsparseError` with the file and group. The innermost location wins."""

    def __init__(self, file: str, group: str = "") -> None:
        self.file, self.group = file, group

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, MemoryError):
            with self:
                raise LimitError("not enough memory; read slices with binsparse.open") from error
        if isinstance(error, BinsparseError) and not error._located:
            error.args = (f"{location(self.file, self.group)}: {error}",)
            error._located = True


class decoding:  # noqa: N801
    """Report another library's failure on bad bytes as a `FormatError`.

    Parsers raise nearly every built-in type. Only an `OSError` with an error number comes
    from the operating system, so it is not converted.
    """

    def __init__(self, what: str) -> None:
        self.what = what

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, BinsparseError | MemoryError):
            if not isinstance(error, OSError) or error.errno is None:
                cause = " ".join(str(error).split()) or type(error).__name__
                raise FormatError(f"{self.what}: {cause}") from error


def require(module: str, purpose: str, package: str | None = None) -> Any:
    """Import an optional dependency, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = package or module.partition(".")[0]
        raise MissingPackageError(
            f"{purpose} needs a package that cannot be imported ({error}): pip install {package}"
        ) from error


def _logger() -> Any:
    import logging  # Slow to import, and most calls log nothing.

    return logging.getLogger("binsparse")


def log_warning(message: str) -> None:
    """Report a loss or a guess. It shows even if the user has not set up logging."""
    _logger().warning("%s", message)


def log_info(message: str) -> None:
    _logger().info("%s", message)


def logs_info() -> bool:
    """Return whether INFO logging is on, so that callers can skip building a costly message."""
    from logging import INFO

    return bool(_logger().isEnabledFor(INFO))


def warn_unsaved(name: str) -> None:
    """Warn that a writer was never closed. Python would hide a `ResourceWarning`."""
    message = f"{name} was never closed, so nothing was saved; use a `with` block"
    warnings.warn(message, RuntimeWarning, stacklevel=3)


def brief(value: object, width: int = 60) -> str:
    """Quote a value from a file, on one short line."""
    text = repr(value)
    return text if len(text) <= width else text[: width - 3] + "..."


def listing(names: Iterable[object], most: int = 20) -> str:
    """Quote the names that a user could have meant."""
    quoted = [brief(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more if quoted else "nothing"
