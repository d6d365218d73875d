"""The name under which release 0.1.0 pickled the inside of a `Tensor`."""

from binsparse.model.raw_tensor import RawTensor

Stack = RawTensor
