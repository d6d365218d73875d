"""Matrix Market and FROSTT, a batch at a time."""

from pathlib import Path

import numpy as np
import pytest
from support import assert_same, random_csr
from support.text import assert_streams_as_it_opens

import binsparse as bsp

pytestmark = pytest.mark.usefixtures("tiny_pieces")
BANNER = "%%MatrixMarket matrix coordinate {} {}\n"


@pytest.mark.parametrize("name", ["a.mtx", "a.tns", "a.tns.gz"])
def test_a_stream_gives_the_same_matrix(name):
    bsp.save(name, random_csr(20, 30, 0.2), attrs={"comment": "kept"})
    assert assert_streams_as_it_opens(name)[1] > 5


@pytest.mark.parametrize("field", ["pattern", "integer"])
@pytest.mark.parametrize("symmetry", ["symmetric", "skew-symmetric"])
@pytest.mark.parametrize("mixes", [False, True])
def test_either_triangle_streams_as_the_lower(field, symmetry, mixes):
    pairs = [(1, n) if n % 2 or not mixes else (n, 1) for n in range(2, 40)]
    lines = "".join(f"{i} {j}{' 7' * (field != 'pattern')}\n" for i, j in pairs)
    Path("a.mtx").write_text(f"{BANNER.format(field, symmetry)}40 40 38\n{lines}")
    assert assert_streams_as_it_opens("a.mtx")[0].structure.endswith("lower")


def test_a_stream_refuses_an_entry_beside_its_mirror(tiny_blocks):
    lines = "".join(f"{n} 1 7\n" for n in range(2, 40))
    Path("a.mtx").write_text(f"{BANNER.format('real', 'symmetric')}40 40 39\n{lines}1 2 7\n")
    with pytest.raises(bsp.FormatError, match=r"^a\.mtx: duplicate entry; the index \(1, 0\)"):
        bsp.convert("a.mtx", "a.h5", memory=100)
    Path("a.mtx").write_text(
        f"{BANNER.format('real', 'symmetric')}40 40 40\n{lines}2 1 7\n1 40 7\n"
    )
    bsp.convert("a.mtx", "a.h5", memory=100)
    assert bsp.load("a.h5")[0, 1] == 14


@pytest.mark.parametrize(
    ("last", "message"),
    [("2 1 x\n", "line 43: 'x'"), ("", "line 42: .*early"), ("2 2 1\n", "line 43: .*diagonal")],
)
def test_a_stream_gives_the_line_of_a_fault(last, message):
    header = BANNER.format("real", "skew-symmetric") + "9 9 41\n"
    Path("a.mtx").write_text(header + "2 1 5\n" * 40 + last)
    with pytest.raises(bsp.FormatError, match=message):
        assert_streams_as_it_opens("a.mtx")


@pytest.mark.parametrize("name", ["a.mtx", "a.tns"])
@pytest.mark.parametrize("format", ["CSR", "CSC", "DCSR", "COOC"])
def test_writing_in_blocks(tiny_blocks, name, format):
    A = random_csr(20, 30, 0.2)
    bsp.save(name, A, format=format)
    assert_same(bsp.load(name), A)


def test_the_last_block_can_decide_the_field(tiny_blocks):
    values = np.r_[np.ones(30, np.uint64), np.uint64(2**63)]
    bsp.save("a.mtx", values, format="CVEC")
    assert_same(bsp.load("a.mtx"), values)
