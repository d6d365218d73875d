"""`Tensor`. Pickles from release 0.1.0 look for it here."""

from binsparse.adapters.tensor import Tensor as Tensor
