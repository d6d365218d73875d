"""Read and write sparse matrices and tensors in the Binsparse format."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from binsparse.adapters.tensor import Tensor as Tensor
    from binsparse.api.handles import File as File
    from binsparse.api.lazy_tensor import LazyTensor as LazyTensor
    from binsparse.api.reading import concat as concat
    from binsparse.api.reading import info as info
    from binsparse.api.reading import load as load
    from binsparse.api.reading import open as open
    from binsparse.api.reading import open_table as open_table
    from binsparse.api.reading import validate as validate
    from binsparse.api.writing import convert as convert
    from binsparse.api.writing import save as save
    from binsparse.api.writing import writer as writer
    from binsparse.containers.hdf5.packed import hdf5_plugin_path as hdf5_plugin_path
    from binsparse.errors import BinsparseError as BinsparseError
    from binsparse.errors import ConversionError as ConversionError
    from binsparse.errors import DeviceError as DeviceError
    from binsparse.errors import FormatError as FormatError
    from binsparse.errors import LimitError as LimitError
    from binsparse.errors import MissingPackageError as MissingPackageError
    from binsparse.errors import NotFoundError as NotFoundError
    from binsparse.errors import OptionError as OptionError
    from binsparse.model.levels import Dense as Dense
    from binsparse.model.levels import Element as Element
    from binsparse.model.levels import SparseCOO as SparseCOO
    from binsparse.model.levels import SparseList as SparseList
    from binsparse.ops.labels import AxisTable as AxisTable
    from binsparse.tree.describing import Info as Info
    from binsparse.tree.writer import Writer as Writer

__version__ = "0.3.0"

# Each name is imported on first use, so that `binsparse --help` loads neither NumPy nor h5py.
_HOMES = {
    **dict.fromkeys(
        ("load", "open", "open_table", "concat", "info", "Info", "validate"), "api.reading"
    ),
    **dict.fromkeys(("save", "writer", "Writer", "convert"), "api.writing"),
    "hdf5_plugin_path": "containers.hdf5.packed",
    "File": "api.handles",
    "LazyTensor": "api.lazy_tensor",
    "Tensor": "adapters.tensor",
    "AxisTable": "ops.labels",
    **dict.fromkeys(("Dense", "Element", "SparseCOO", "SparseList"), "model.levels"),
    **dict.fromkeys(("BinsparseError", "ConversionError", "FormatError", "LimitError"), "errors"),
    **dict.fromkeys(
        ("DeviceError", "MissingPackageError", "NotFoundError", "OptionError"), "errors"
    ),
}
# `open` is left out, so that `import *` does not hide the built-in.
__all__ = [
    "AxisTable",
    "BinsparseError",
    "ConversionError",
    "Dense",
    "DeviceError",
    "Element",
    "File",
    "FormatError",
    "Info",
    "LazyTensor",
    "LimitError",
    "MissingPackageError",
    "NotFoundError",
    "OptionError",
    "SparseCOO",
    "SparseList",
    "Tensor",
    "Writer",
    "concat",
    "convert",
    "hdf5_plugin_path",
    "info",
    "load",
    "open_table",
    "save",
    "validate",
    "writer",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'binsparse' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"binsparse.{_HOMES[name]}"), name)
        return value


def _version_line() -> str:
    from binsparse.kernels import native

    return f"binsparse, version {__version__} ({'compiled' if native else 'Python'} kernels)"


def __dir__() -> list[str]:
    return sorted([*_HOMES, "__version__"])
