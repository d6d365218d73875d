"""MATLAB files up to version 7, through SciPy."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

import numpy as np

from binsparse.adapters import numpy as numpy_adapter
from binsparse.adapters import scipy as scipy_adapter
from binsparse.adapters.request import Request
from binsparse.blocks.types import cast
from binsparse.errors import ConversionError, FormatError, OptionError, decoding
from binsparse.foreign.base import Catalogue, Foreign, Matrix, Output, Probe, require_zero_fill
from binsparse.foreign.matlab.tags import Variable, screen
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.reshaping import dense_array
from binsparse.runtime.memory import reserve
from binsparse.storage.file_bytes import Bytes

VERSION_5 = (b"\x00\x01IM", b"\x01\x00MI")
NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,62}")
LARGEST_VARIABLE = 2**31 - 1


def _open(data: Bytes, variable: Variable) -> RawTensor:
    import scipy.io

    top = variable.path.top
    if variable.fault:
        raise FormatError(f"variable {top!r} {variable.fault}")
    reserve(variable.decoded_bytes, f"variable {top!r}")
    with decoding(f"variable {top!r} cannot be read"):
        value: Any = scipy.io.loadmat(variable.alone(data), spmatrix=False)[top]
        for element, field in variable.path.steps:
            value = np.asarray(value).ravel("F")[element]
            value = value[field] if field else value
        adapter = scipy_adapter if scipy_adapter.accepts(value) else numpy_adapter
        raw: RawTensor = adapter.to_raw(value, None)
    # MATLAB packs whole doubles as small integers, and SciPy hands them over so.
    values = cast(raw.element.values, variable.dtype)
    return raw.with_arrays(element=raw.element._with(values))


def _catalogue(probe: Probe) -> Catalogue:
    data = probe.opened.file
    found = (
        (v.path.name, None if v.dtype is None else Matrix(partial(_open, data, v)))
        for v in screen(data)
    )
    return Catalogue.of(found, "Problem.A")


def _as_matlab(raw: RawTensor) -> Any:
    if raw.layout.all_dense:
        return dense_array(raw)
    require_zero_fill(raw, "a MATLAB sparse matrix")
    if raw.ndim > 2:
        raise ConversionError(f"MATLAB has no sparse array of {raw.ndim} axes; use format='dense'")
    if max(raw.shape) > LARGEST_VARIABLE:
        raise ConversionError("a version 5 MATLAB file cannot hold an axis of 2^31 or more")
    array = scipy_adapter.from_raw(raw, Request())
    array = array.reshape((raw.shape[0], 1)) if raw.ndim == 1 else array
    if array.dtype.kind == "b":
        return array.tocsc()
    # Its sparse matrices hold only doubles and logicals.
    doubles = array.astype(np.result_type(array.dtype, np.float64))
    if array.dtype.kind in "iu" and (np.abs(doubles.data) >= 2.0**53).any():
        raise ConversionError(
            "MATLAB's sparse matrices hold doubles, which would round these integers; "
            "dtype='float64' accepts that"
        )
    return doubles.tocsc()


def write(raw: RawTensor, output: Output) -> None:
    import scipy.io

    names = re.split(r"[./]", (output.group or "A").strip("/"))
    if not all(map(NAME.fullmatch, names)):
        raise OptionError(f"{output.group!r} is not a MATLAB variable name")
    if raw.nbytes > LARGEST_VARIABLE:
        raise ConversionError("a version 5 MATLAB file cannot hold a variable of 2 GB or more")
    contents = _as_matlab(raw)
    for name in reversed(names):
        contents = {name: contents}
    with output.path.open("xb") as file:
        try:
            scipy.io.savemat(
                file,
                contents,
                long_field_names=True,
                do_compression=output.compress,
                oned_as="column",
            )
        except (scipy.io.matlab.MatWriteError, OverflowError) as error:
            raise ConversionError(f"a version 5 MATLAB file cannot hold this: {error}") from error


def _recognises(probe: Probe) -> bool:
    return not probe.root and probe.opened.head[124:128] in VERSION_5


FORMAT = Foreign("MATLAB", (".mat",), _recognises, _catalogue, write, writes_names=True)
