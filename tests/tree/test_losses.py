"""Nothing is lost without a word."""

import tarfile
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
from click.testing import CliRunner
from support import assert_same, random_csr, run_python
from support.tenx import CELLS, GENES, write_10x

import binsparse as bsp
from binsparse.cli import main

A = random_csr().tocsc()


@pytest.mark.parametrize("ending", ["", "; del f; print(os.listdir())"])
@pytest.mark.parametrize(
    "start",
    [
        "f = bsp.open('a.h5', 'w'); f['A'] = 1",
        "f = bsp.writer('a.h5', shape=(None, 1), dtype='f8'); f.__enter__().append([[1]])",
    ],
)
def test_a_file_that_is_never_closed_warns_by_default(start, ending):
    result = run_python(f"import os, binsparse as bsp; {start}{ending}")
    assert "a.h5 was never closed, so nothing was saved" in result.stderr
    assert result.stdout == ("[]\n" if ending else "")
    assert "Traceback" not in result.stderr


def test_what_a_suitesparse_problem_leaves_behind_is_named(caplog):
    problem = {"A": A, "b": np.ones((30, 1)), "title": "t", "aux": {"coord": np.ones((2, 2))}}
    scipy.io.savemat("p.mat", {"Problem": problem, "n": 1})
    with tarfile.open("p.tar.gz", "w:gz") as archive:
        bsp.save("a.mtx", A)
        for name in ("p.mtx", "p_b.mtx", "p.png"):
            archive.add("a.mtx", f"p/{name}")
    bsp.convert("p.mat", "a.h5")
    bsp.convert("p.tar.gz", "a.h5")
    bsp.convert("p.mat", "a.h5", group="Problem.b")
    bsp.convert("p.tar.gz", "a.npz")
    assert caplog.messages == [
        "p.mat: not carried over to a.h5: 'n'",
        "p.tar.gz: not carried over to a.h5: 'p.png'",
        "p.tar.gz: not carried over to a.npz: 'p.png', 'b'",
    ]


@pytest.fixture
def labelled():
    write_10x("10x.h5", A)
    bsp.convert("10x.h5", "a.h5")
    return "a.h5"


def test_a_loss_shows_by_default_in_python_and_in_the_command(labelled):
    said = "a.h5: not carried over to b.mtx: 'labels'\n"
    assert run_python("import binsparse; binsparse.convert('a.h5', 'b.mtx')").stderr == said
    assert f"note: {said}" in CliRunner().invoke(main, "convert a.h5 b.mtx -f").output


def test_labels_attrs_and_neighbours_that_another_format_cannot_hold(labelled, caplog):
    bsp.convert("10x.h5", "b.npz")
    bsp.save("b.h5", {"X": bsp.Tensor.from_array(A), "seed": 7})
    bsp.convert("b.h5", "b.mtx")
    bsp.save("b.h5", A, attrs={"comment": "kept", "unit": "m"})
    bsp.convert("b.h5", "b.mtx")
    with h5py.File("b.h5", "r+") as file:
        file["times"], file.attrs["raw"] = [1.0], np.void(b"x")
        file["times"].attrs["unit"] = "s"
    bsp.convert("b.h5", "c.h5")
    assert caplog.messages == [
        "10x.h5: not carried over to b.npz: 'labels'",
        "b.h5: not carried over to b.mtx: 'seed'",
        "b.mtx: Matrix Market has no place for the attrs 'unit'",
        "b.h5: not carried over to c.h5: 'times@unit', '@raw'",
    ]


def by_writer(path):
    with bsp.writer(path, shape=(None, 20), dtype="f8", group="/") as out:
        out.append(A[:23])


def by_transposing(path):
    bsp.save("b.mtx", A.T)
    bsp.convert("b.mtx", path, transpose=True, target_group="/")


def by_assignment(path):
    with bsp.open(path, "a") as file:
        file["/"] = A[:23]


def by_group(path):
    with h5py.File(path, "r+") as file:
        bsp.save(file, A[:23])


@pytest.mark.parametrize(
    "replace",
    [
        lambda path: bsp.save(path, A[:23], group="/"),
        by_writer,
        by_transposing,
        by_assignment,
        by_group,
    ],
)
def test_stale_labels_are_dropped_with_a_note(labelled, caplog, replace):
    replace(labelled)
    assert "were deleted with the old tensor" in caplog.text
    assert bsp.info(labelled, recursive=True).members == ()


def test_labels_that_still_fit_belong_to_the_old_tensor(labelled, caplog):
    bsp.save(labelled, A * 2, group="/")
    assert "were deleted with the old tensor" in caplog.text
    assert bsp.load(labelled, to="tensor").labels == (None, None)


def test_the_sole_matrix_of_a_file_is_transposed_with_its_labels(labelled):
    bsp.convert("10x.h5", "b.h5", target_group="s")
    bsp.convert("b.h5", "c.h5", transpose=True)
    assert_same(bsp.load("c.h5"), A.T)
    assert bsp.load("c.h5", group="labels/row_names").tolist() == CELLS


def test_an_empty_group(path):
    bsp.save(path, {"A": A})
    with bsp.open(path, "a") as file:
        file["g/x"] = A
        del file["g/x"]
    assert bsp.load(path)["g"] == {}
    bsp.save("b.h5", {"A": A})
    with h5py.File("b.h5", "r+") as file:
        file.create_group("g/inner")
    bsp.convert("b.h5", path)
    assert bsp.load(path)["g"] == {"inner": {}}


def test_an_npz_in_which_release_0_1_0_left_an_empty_group_out(caplog):
    bsp.save("a.bsp.npz", {"A": A})
    with bsp.open("a.bsp.npz", "a") as file:
        file["g/x"] = A
        del file["g/x"]
    with zipfile.ZipFile("a.bsp.npz") as new, zipfile.ZipFile("old.bsp.npz", "w") as old:
        for name in set(new.namelist()) - {"g/"}:
            old.writestr(name, new.read(name))
    assert bsp.load("old.bsp.npz")["g"] == {}
    assert "member 'g' is not in the archive" in caplog.text


def test_other_side_data_is_named_too(labelled, caplog):
    bsp.save("b.h5", {"X": A}, attrs={"who": "me"})
    bsp.convert("b.h5", "c.h5", transpose=True)
    with h5py.File("10x.h5", "r+") as file:
        file["matrix/features/genome"], file.attrs["chemistry"] = ["hg19"] * 30, "v3"
    bsp.convert("10x.h5", "c.h5")
    np.savez(
        "b.npz",
        format="csc",
        shape=A.shape,
        data=A.data,
        indices=A.indices,
        indptr=A.indptr,
        genes=GENES,
    )
    bsp.convert("b.npz", "c.h5")
    named = [message.rpartition(": ")[2] for message in caplog.messages]
    assert named == ["'@who'", "'features/genome', '@chemistry'", "'genes'"]


def test_labels_go_with_a_replaced_group_with_a_note(labelled, caplog):
    bsp.convert("10x.h5", "b.h5", target_group="s")
    bsp.convert("10x.h5", "b.h5", target_group="s")
    assert not caplog.text
    bsp.save("b.h5", A, group="s")
    assert "the labels in 's' were deleted with that group" in caplog.text


@pytest.mark.parametrize(
    ("labels", "left"),
    [
        ({"row_colours": np.array(["r"]), "column_title": "t"}, ["row_colours", "column_title"]),
        (
            {"row_names": np.arange(30), "column_names": CELLS, "column_title": "t"},
            ["column_title"],
        ),
    ],
)
def test_only_names_of_an_axis_go_stale(labels, left):
    bsp.save("a.h5", A)
    bsp.save("a.h5", labels, group="labels")
    bsp.save("a.h5", A[:9], group="/")
    assert list(bsp.load("a.h5", group="labels")) == left


def test_a_transposition_keeps_members_that_are_only_named_like_anndatas():
    with bsp.open("a.h5", "w") as file:
        file["/"] = np.eye(2, 3)
        file["layers"], file["raw"] = {"depth": 3}, np.arange(4)
    bsp.convert("a.h5", "b.h5", transpose=True)
    assert bsp.load("b.h5", group="layers") == {"depth": 3}
    assert bsp.load("b.h5", group="raw").tolist() == [0, 1, 2, 3]
