"""A source is never replaced by less than it held."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from support import assert_same, needs_posix, random_csr

import binsparse as bsp
from binsparse.cli import main

A = random_csr(4, 3, 0.6)
LABELS = (list("abcd"), list("xyz"))


def contents():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


def refused(action, lost):
    before = contents()
    with pytest.raises(bsp.ConversionError, match=f"also the source, and would lose .*{lost}"):
        action()
    assert contents() == before


def write_h5ad():
    bsp.save("a.h5ad", A, labels=LABELS)
    with h5py.File("a.h5ad", "a") as file:
        file["obs/depth"] = np.arange(4)
        file.copy("X", "layers/counts")
        file.copy("obs", "uns/table")  # No conversion keeps this.


@pytest.mark.parametrize(
    "action",
    [
        lambda: bsp.convert("a.h5ad", "a.h5ad", compression="gzip"),
        lambda: bsp.convert("a.h5ad", "./a.h5ad", group="layers/counts"),
        lambda: bsp.save("a.h5ad", bsp.concat(["a.h5ad"] * 2)),
        lambda: bsp.save(Path("a.h5ad").resolve().as_uri(), bsp.concat(["a.h5ad"]).T),
    ],
)
def test_anndata_keeps_its_annotations(action):
    write_h5ad()
    refused(action, "uns/table")


@needs_posix
def test_other_ways_to_name_the_source():
    write_h5ad()
    os.symlink("a.h5ad", "link.h5ad")
    refused(lambda: bsp.convert("link.h5ad", "a.h5ad"), "uns/table")
    with open("a.h5ad", "rb") as file:
        refused(lambda: bsp.convert(file, "link.h5ad"), "uns/table")
    with h5py.File("a.h5ad") as file:
        refused(lambda: bsp.convert(file, "a.h5ad"), "uns/table")


def test_the_command_says_so():
    write_h5ad()
    result = CliRunner().invoke(main, "convert a.h5ad a.h5ad --compress --force")
    assert (result.exit_code, "would lose 'uns/table'" in result.output) == (2, True)
    bsp.save("a.png.h5", A)
    os.rename("a.png.h5", "a.png")
    assert CliRunner().invoke(main, "spy a.png a.png --force").exit_code == 2
    assert_same(bsp.load("a.png"), A)


def test_one_member_does_not_replace_the_file(path):
    bsp.save(path, {"X": A, "meta": {"seed": 7}})
    refused(lambda: bsp.convert(path, path, group="X"), "'meta'")
    refused(lambda: bsp.save(path, {"X": bsp.concat([path], group="X")}), "'meta'")

    def start_anew():
        with bsp.open(path, "w") as file:
            file["X"] = bsp.concat([path], group="X")

    refused(start_anew, "'meta'")
    bsp.save(path, {"X": bsp.concat([path] * 2, group="X"), "meta": {"seed": 8}})
    assert bsp.load(path)["X"].shape == (8, 3)


def test_one_member_does_not_replace_its_group(path):
    bsp.save(path, {"g": {"X": A, "Y": A}, "other": {"Z": A}})
    refused(lambda: bsp.convert(path, path, group="g/X", target_group="g"), "Y")
    bsp.convert(path, path, group="g/X", target_group="other")
    assert_same(bsp.load(path)["other"], A)


@pytest.mark.parametrize("group", ["/", "g"])
def test_a_part_does_not_replace_the_tensor_of_its_group(path, group):
    bsp.save(path, A, group=group)
    row = bsp.concat([path], group=group).select([0])

    def append():
        with bsp.writer(path, group=group, shape=row.shape, dtype=row.dtype) as out:
            out.append(row)

    refused(lambda: bsp.save(path, row, group=group), "part of the shape")
    refused(append, "part of the shape")
    assert_same(bsp.load(path, group=group), A)


def test_a_join_does_not_drop_its_targets_columns_or_attributes():
    bsp.save("a.h5", A, labels=LABELS)
    bsp.save("b.h5", A[:, :2], labels=(None, list("zy")))
    refused(lambda: bsp.save("a.h5", bsp.concat(["a.h5", "b.h5"], join="inner")), "'x'")
    bsp.save("a.h5", A, attrs={"origin": "here"})
    refused(lambda: bsp.save("a.h5", bsp.concat(["a.h5", A])), "@origin")


def test_other_variables_and_columns_stay():
    pytest.importorskip("pyarrow")
    pytest.importorskip("scipy.io").savemat("a.mat", {"A": A, "title": "text"})
    refused(lambda: bsp.convert("a.mat", "a.mat"), "title")
    Path("a.csv").write_text("i,j,v,w\n0,1,2.5,3.5\n")
    refused(lambda: bsp.convert("a.csv", "a.csv", columns=["i", "j", "v"]), "column w")


@pytest.mark.parametrize("name", ["a.h5", "a.bsp.npz", "a.h5ad", "a.mat", "a.10x"])
def test_a_whole_file_can_be_rewritten(name):
    bsp.save(name, A, labels=LABELS)
    bsp.convert(name, name, transpose=True, compression="gzip")
    assert_same(bsp.load(name).astype(float), A.T)


def test_a_member_is_not_replaced_by_a_part_of_it(path):
    bsp.save(path, {"X": A, "Y": A})
    X, Y = (bsp.concat([path], group=name) for name in "XY")
    refused(lambda: bsp.save(path, {"X": X.select([0]), "Y": Y}), r"shape \(4, 3\) of X")


def test_a_tensor_may_move_into_a_dict_of_its_own_file():
    bsp.save("a.h5", A)
    bsp.save("a.h5", {"X": bsp.concat(["a.h5"]), "seed": 7})
    assert_same(bsp.load("a.h5")["X"], A)


def test_an_annotation_of_one_axis_does_not_stand_for_that_of_the_other():
    bsp.save("a.h5", A, annotations=({"n": range(4)}, {"n": range(3)}))
    X = bsp.concat(["a.h5"])
    refused(lambda: bsp.save("a.h5", X, annotations=({"n": None}, None)), "labels/n on 2 axes")


def test_a_folder_inside_the_target_is_one_of_its_groups():
    bsp.save("a.bspnpy", {"g": {"Y": A, "Z": A}})
    refused(lambda: bsp.convert("a.bspnpy/g/Y", "a.bspnpy", target_group="g"), "Z")


def test_a_cache_in_front_of_the_source_does_not_hide_it():
    pytest.importorskip("fsspec")
    bsp.save("a.h5", {"X": A, "Y": A})
    url = f"simplecache::{Path('a.h5').resolve().as_uri()}"
    refused(lambda: bsp.convert(url, "a.h5", group="X"), "Y")


def test_a_variable_keeps_its_name():
    bsp.save("a.mat", A, group="K")
    refused(lambda: bsp.convert("a.mat", "a.mat"), "the name K")


@pytest.mark.parametrize("has_x", [True, False])
def test_whatever_else_an_anndata_file_holds_is_named(has_x, caplog):
    bsp.save("a.h5ad", A)
    with h5py.File("a.h5ad", "a") as file:
        file["extra/notes"], file["uns/k"], file.attrs["doi"] = np.arange(3), 1, "10.1/x"
        if not has_x:
            file.move("X", "layers/counts")
    lost = "'@doi', 'extra'" + ", 'uns/k'" * (not has_x)
    bsp.convert("a.h5ad", "b.h5")
    assert caplog.messages == [f"a.h5ad: not carried over to b.h5: {lost}"]
    refused(lambda: bsp.convert("a.h5ad", "a.h5ad"), lost)


def test_layers_do_not_pass_to_a_tensor_that_replaces_theirs():
    write_h5ad()
    bsp.convert("a.h5ad", "a.h5")
    with pytest.raises(bsp.ConversionError, match="'layers' follow the axes of the old tensor"):
        bsp.save("a.h5", A[::-1], group="/")
    with bsp.open("a.h5", "a") as file:
        del file["layers"]
        file["/"] = A[::-1]
    assert_same(bsp.load("a.h5"), A[::-1])
