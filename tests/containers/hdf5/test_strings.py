"""The shortcuts for arrays of strings give what h5py and Python's own strings do."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from support import rngs, slow_property

import binsparse as bsp
from binsparse.blocks.types import as_text
from binsparse.containers import headers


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


@pytest.mark.parametrize("dtype", [None, h5py.string_dtype(), h5py.string_dtype("utf-8", 400)])
@pytest.mark.parametrize("padding", [0, 300])
def test_names_that_are_not_utf8_are_never_merged(dtype, padding):
    names = [b"caf\xe9" + b"x" * padding, b"caf\xe8" + b"x" * padding]
    bsp.save("a.h5ad", np.eye(2))
    with h5py.File("a.h5ad", "a") as file:
        del file["var/_index"]
        file["var/_index"] = np.array(names, dtype)
    with pytest.raises(bsp.FormatError, match=r"a\.h5ad.*the names in 'var' are not UTF-8"):
        bsp.concat(["a.h5ad"] * 2, join="outer")
    assert bsp.load("a.h5ad", group="var/_index").tolist() == names
    assert bsp.load("a.h5ad").shape == (2, 2)


@given(rng=rngs)
def test_text_of_one_length(rng):
    names = random_strings(rng, int(rng.choice([0, 2, 6]))).reshape(2, -1).T
    padded = names.astype(rng.choice(["<U400", ">U400"]))
    assert headers.array_crc(padded, 7) == headers.array_crc(names, 7)
    assert as_text(np.char.encode(padded, "utf-8").astype("S")).tolist() == names.tolist()
    bsp.save("a.h5", {"names": padded})
    assert bsp.load("a.h5")["names"].tolist() == names.tolist()
