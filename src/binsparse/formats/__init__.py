"""Detection of file formats other than Binsparse."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from importlib import import_module

from binsparse import containers
from binsparse.errors import ConversionError, FormatError, LimitError
from binsparse.formats.base import Foreign, Probe
from binsparse.storage.places import Opened, Place

#: Each entry is "module.NAME" of a `Foreign`, imported only if no earlier format matches.
#: Formats detected by content come before those detected by name.
FORMATS = (
    "numpy_files.NPY",
    "torch_pt.FORMAT",
    "numpy_files.PYDATA_NPZ",
    "numpy_files.SCIPY_NPZ",
    "petsc.FORMAT",
    "matlab.version4.FORMAT",
    "matlab.version5.FORMAT",
    "matlab.version73.FORMAT",
    "anndata.FORMAT",
    "loom.FORMAT",
    "tenx.HDF5",
    "tenx.FOLDER",
    "archives.FORMAT",
    "unsupported.FORMAT",
    "tenx.MATRIX_MARKET",
    "text.tensors.TENSOR_TOOLBOX",
    "text.harwell_boeing.FORMAT",
    "text.tensors.FROSTT",
    "text.libsvm.FORMAT",
    "text.tables.parquet.FORMAT",
    "text.tables.delimited.FORMAT",
    "text.tables.parts.FORMAT",  # Last, since it is also what `open_table` reads.
)
#: Signatures of files left by a failed download.
IMPOSTORS = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the data; run 'git lfs pull'"),
    (rb"<(!doctype|html|head|body|\?xml)", "an HTML or XML page, not the data; download it again"),
)
#: Zip, tar, gzip, bzip2 and xz. A zip that starts with a .npy file is an npz, and is left alone.
WRAPPER = re.compile(
    rb"PK\x03\x04(?!.{26}\w+\.npy)|.{257}ustar(  )?\0|\x1f\x8b|BZh|\xfd7zXZ\0", re.DOTALL
)
# A crafted archive can contain itself.
MOST_WRAPPERS = 3
#: Suffixes of well-known formats that we do not write.
OTHER_SUFFIXES = re.compile(
    r"\.(csv|tsv|txt|edges|edgelist|el|ncol|jsonl?|xml|html|ya?ml|parquet|feather|arrow|xlsx?|ods|pkl|pickle|joblib"
    r"|safetensors|rds|rda|rdata|h5seurat|jld2|libsvm|svmlight|rb|hb|rua|rsa|gml|graphml"
    r"|sqlite|png|jpg|svg|pdf|zip|7z|gz|bz2|xz|zst|lz4)$",
    re.IGNORECASE,
)


@cache
def _format(row: str) -> Foreign:
    module, _, name = row.rpartition(".")
    format: Foreign = getattr(import_module(f"{__name__}.{module}"), name)
    return format


def formats() -> Iterator[Foreign]:
    return map(_format, FORMATS)


def unwrapped(opened: Opened, closing: ExitStack) -> Opened:
    """Return the file to read, after unpacking any archive or compression around it."""
    for _ in range(MOST_WRAPPERS + 1):
        _refuse_impostor(opened)
        if not WRAPPER.match(opened.head):
            return opened
        from binsparse.formats import archives

        if (inner := archives.inside(opened, closing)) is None:
            return opened
        opened = inner
    raise LimitError(f"archives are nested deeper than the limit of {MOST_WRAPPERS}")


def _refuse_impostor(opened: Opened) -> None:
    if opened.data and not opened.data.size:
        raise FormatError("the file is empty")
    start = opened.head.removeprefix(b"\xef\xbb\xbf").lstrip()
    for pattern, what in IMPOSTORS:
        if re.match(pattern, start, re.IGNORECASE):
            raise FormatError(f"this is {what}")


def recognise(probe: Probe) -> Foreign | None:
    if probe.text.table:
        return _format(FORMATS[-1])
    return next((format for format in formats() if format.recognises(probe)), None)


def for_target(place: Place) -> Foreign | None:
    found = next((format for format in formats() if place.has_suffix(*format.suffixes)), None)
    if found and not found.write:
        raise ConversionError(f"{place.name}: {found.name} files are only read, not written")
    if not found and (suffix := OTHER_SUFFIXES.search(place.basename)):
        raise ConversionError(
            f"{place.name}: {suffix[0]} files are not written; use "
            f"{containers.written_suffixes()}, {written_suffixes()}"
        )
    return found


def written_suffixes() -> str:
    return ", ".join(format.suffixes[0] for format in formats() if format.write)


def names() -> list[str]:
    return [*dict.fromkeys(format.name for format in formats() if format.name != "unsupported")]
