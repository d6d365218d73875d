"""The shortcuts for arrays of strings give what h5py and Python's own strings do."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from support import rngs, slow_property

import binsparse as bsp
from binsparse import kernels
from binsparse.containers import checksum
from binsparse.containers.text import as_text


def random_strings(rng, count):
    letters, longest = list(rng.choice(["ab 7", "aé漢🙂"])), rng.choice([1, 9, 40, 300])
    return np.array(
        ["".join(rng.choice(letters, rng.integers(longest))) for _ in range(count)], "O"
    )


@slow_property(25)
@given(rng=rngs)
def test_strings_of_any_length(rng):
    names = random_strings(rng, int(rng.choice([0, 2, 400]))).reshape(rng.choice([1, 2]), -1)
    with h5py.File("a.h5", "w", userblock_size=rng.choice([0, 0, 512]).item()) as file:
        for name in ("before", "names"):
            file.create_dataset(name, data=names, dtype=h5py.string_dtype())
        file["names"][:, ::7] = names[:, ::7]  # These then lie elsewhere in the heap.
    assert bsp.load("a.h5", group="names").tolist() == names.tolist()


@pytest.mark.skipif(not kernels.native, reason="the extension is not built")
def test_h5py_makes_no_object_of_each(monkeypatch):
    with h5py.File("a.h5", "w") as file:
        file["names"] = names = [f"cell{n}" for n in range(5000)]
    monkeypatch.setattr(h5py.Dataset, "asstr", None)
    assert bsp.load("a.h5", group="names").tolist() == names


@given(rng=rngs)
def test_text_of_one_length(rng):
    names = random_strings(rng, int(rng.choice([0, 2, 6]))).reshape(2, -1).T
    padded = names.astype(rng.choice(["<U400", ">U400"]))
    assert checksum.of_array(padded, 7) == checksum.of_array(names, 7)
    assert as_text(np.char.encode(padded, "utf-8").astype("S")).tolist() == names.tolist()
    bsp.save("a.h5", {"names": padded})
    assert bsp.load("a.h5")["names"].tolist() == names.tolist()
