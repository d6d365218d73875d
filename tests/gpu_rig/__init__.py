"""The real CuPy wheel over a stub of the CUDA runtime, for machines without a GPU.

`python tests/gpu_rig ARGUMENTS` is `python ARGUMENTS` with the stub in place, in child processes
too. CuPy binds its CUDA functions on import, so a process has the stub from its start or never.
"""

import ctypes
import functools
import importlib.metadata
import os
import shutil
import sys

#: Holds the path of the compiled stub in the processes that run over it.
VARIABLE = "BINSPARSE_CUDA_STUB"
SKIP_REASON = "no CUDA device; test_gpu_rig.py runs this over the stub"


class Controls(ctypes.Structure):
    """`contexts` has a bit for each device that was used. Only pinned uploads are counted."""

    _fields_ = tuple(
        (name, ctypes.c_int64) for name in ("has_devices", "can_pin", "contexts", "uploaded_bytes")
    )


def lack():
    """What keeps the rig from running here, if anything."""
    if sys.platform != "linux" or not shutil.which("g++"):
        return "the rig needs Linux and g++"
    # CuPy 14.2 links the runtime statically, which leaves nothing to replace.
    wheels = importlib.metadata.distributions(name="cupy-cuda12x")
    if not any(wheel.version.startswith("14.3.") for wheel in wheels):
        return "the rig needs CuPy 14.3: pip install 'cupy-cuda12x==14.3.*'"
    return None


def is_active():
    return VARIABLE in os.environ


@functools.cache
def library():
    return ctypes.CDLL(os.environ[VARIABLE])


def controls():
    return Controls.in_dll(library(), "controls")


def install():
    """CuPy takes its functions from these modules' capsules, so point those at the stub."""
    set_pointer = ctypes.pythonapi.PyCapsule_SetPointer
    set_pointer.argtypes = ctypes.py_object, ctypes.c_void_p
    for module in ("cuda.bindings.cyruntime", "nvmath.bindings.cycusparse"):
        for name, capsule in importlib.import_module(module).__pyx_capi__.items():
            if function := getattr(library(), name, None):
                set_pointer(capsule, function)
    # By its full name, this import skips the search for the cuSPARSE library.
    importlib.import_module("cupy_backends.cuda.libs.cusparse")
    importlib.import_module("gpu_rig.kernels").install()
