"""Each library on a real device if there is one, and otherwise on the rig."""

import importlib

import pytest

import gpu_rig
from binsparse.adapters.gpu import channels
from binsparse.runtime.limits import SIZES


@pytest.fixture
def fresh_streams(monkeypatch):
    monkeypatch.setattr(channels, "_streams", {})
    monkeypatch.setattr(SIZES, "transfer_bytes", 48)


@pytest.fixture
def cupy(fresh_streams):
    cupy = pytest.importorskip("cupy")
    if not gpu_rig.is_active() and not cupy.cuda.is_available():
        pytest.skip(gpu_rig.SKIP_REASON)
    importlib.import_module("cupyx.scipy.sparse")
    return cupy


@pytest.fixture
def stub(cupy):
    """The stub runtime's controls."""
    if not gpu_rig.is_active():
        pytest.skip("only the stub can show this")
    controls = gpu_rig.controls()
    controls.contexts = controls.uploaded_bytes = 0
    yield controls
    controls.has_devices = controls.can_pin = True


@pytest.fixture
def torch_stand_in(fresh_streams, monkeypatch):
    """The stand-in's controls."""
    pytest.importorskip("torch")
    return importlib.import_module("gpu_rig.torch_cuda").install(monkeypatch).controls


@pytest.fixture
def torch_on_a_gpu(fresh_streams):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("no CUDA device")
