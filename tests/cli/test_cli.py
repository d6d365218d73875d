import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from click.testing import CliRunner
from support import assert_same, needs_posix, random_csr, write_raw

import binsparse as bsp
from binsparse import containers, formats
from binsparse.cli import convert, main
from binsparse.storage import remote


def run(*arguments, status=0, **options):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def test_convert_and_its_options():
    A = random_csr(9, 9) + random_csr(9, 9).T
    bsp.save("a.mtx", A, structure="symmetric")
    result = run("convert", "a.mtx", "a.bsp.h5")
    assert result.stdout.startswith("a.mtx (")
    assert result.stdout.count("\n") == 1
    assert "--structure keep" in result.stderr
    assert "--force" in run("convert", "a.mtx", "a.bsp.h5", status=2).stderr
    options = (
        "--format dcsc --compress --structure Keep --index-dtype smallest --dtype FLOAT32 -t -f"
    )
    assert run("convert", "a.mtx", "a.bsp.h5", *options.split()).stderr == ""
    found = bsp.info("a.bsp.h5")
    assert (found.format, found.structure, found.dtype) == ("DCSC", "symmetric_upper", np.float32)
    assert (found.arrays["indices_1"].dtype, found.arrays["values"].compression) == (
        "uint8",
        "gzip",
    )
    run("convert", "a.mtx", "a.bsp.h5", "--target-group", "x")
    run("convert", "a.mtx", "a.bsp.h5", "--target-group", "x", status=2)
    run("convert", "a.bsp.h5", "f.bsp.h5", "--group", "x", "--compat", "finch")
    assert bsp.info("f.bsp.h5").version == "0.1"
    assert_same(bsp.load("f.bsp.h5"), A)


def test_many_inputs_go_on_past_a_bad_one():
    for name in ("a.mtx.gz", "a.npz", "c.v2.tns"):
        bsp.save(name, random_csr())
    Path("b.mtx").write_text("nonsense")
    result = run("convert", "a.mtx.gz", "b.mtx", "a.npz", "c.v2.tns", "out", "--force", status=2)
    assert sorted(os.listdir("out")) == ["a.bsp.h5", "c.v2.bsp.h5"]
    bad, clash = result.stderr.splitlines()
    assert bad.startswith("binsparse: b.mtx: line 1")
    assert clash.startswith("binsparse: a.npz: Not converted")
    assert result.stdout.startswith("2 of 4 files")


@pytest.mark.parametrize(
    "arguments",
    [
        "info nowhere.h5",
        "info raw.h5 --group x",
        "info raw.h5 --dialect x",
        "info raw.h5 --nonsense",
        "convert raw.h5",
        "convert raw.h5 raw.h5 b.h5",
        "convert raw.h5 b.h5 --format XYZ",
        "convert raw.h5 b.h5 --dtype XYZ",
        "convert raw.h5 b.h5 --index-dtype float32",
        "convert raw.h5 b.h5 --structure symmetric",
        "convert raw.h5 b.mtx --compress",
        "convert raw.h5 b.h5mu",
        "convert raw.h5 nowhere/b.h5",
        "diff raw.h5 nowhere.h5",
        "spy raw.h5 raw.jpg",
        "check nowhere.h5",
        "frobnicate",
        "--frobnicate",
        "convert raw.h5 b.h5 --dtype f4,(",
    ],
)
def test_a_mistake_is_one_line(arguments):
    write_raw()
    result = run(*arguments.split(), status=2)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert os.listdir() == ["raw.h5"]


def test_info():
    write_raw(wrapper={"by": "me"}, fill=True, arrays={"fill_value": [np.nan]})
    text = run("info", "raw.h5").stdout
    for part in ("3 x 4", "float64", "CSR", "41.7%", "└─ SparseList [4]", "40 B", "by: me", "nan"):
        assert part in text
    found = json.loads(run("info", "raw.h5", "--json").stdout, parse_constant=pytest.fail)
    assert (found["shape"], found["count"], found["fill_value"]) == ([3, 4], 5, "nan")
    assert found["arrays"]["values"]["stored_bytes"] == 40


def test_ls_lists_anything():
    bsp.save("a.h5", {"X": random_csr(), "seed": 7})
    with h5py.File("a.h5", "r+") as file:
        file["t/flag"], file["t/text"] = [True], ["x", "y"]
        file["t/pair"] = np.zeros(3, [("a", "f4"), ("b", "f4")])
        file.create_dataset("t/refs", (1,), h5py.ref_dtype)
        file["t/link"] = h5py.ExternalLink("b.h5", "/")
        file.create_group("u").attrs["binsparse"] = "{"
    lines = run("ls", "a.h5", "--complex-fields", "a,b").stdout.splitlines()
    assert [line.partition("unreadable")[0] for line in lines] == [
        "a.h5",
        f"├─ X  CSR  30 x 20  float64  {random_csr().nnz} stored",
        "├─ seed  = 7",
        "├─ t/",
        "│  ├─ flag  1  bool",
        "│  ├─ link  ",
        "│  ├─ pair  3  complex64",
        "│  ├─ refs  1  no NumPy type (HDF5 reference)",
        "│  └─ text  2  str",
        "└─ u  ",
    ]
    members = json.loads(run("ls", "a.h5", "-g", "t", "--json").stdout)["members"]
    assert [member["dtype"] for member in members][3:] == [None, "str"]


def test_text_from_a_file_stays_text():
    evil = "\x1b[2J\x9b[bold]\u202e\r\n$^$"
    bsp.save("a.h5", {evil: bsp.Tensor.from_array(np.eye(2)), "s": evil}, attrs={evil: evil})
    commands = [["ls"], ["info"], ["info", "--json"], ["diff", "a.h5"], ["convert", evil]]
    for command in commands:
        output = CliRunner().invoke(main, [*command, "a.h5"], catch_exceptions=False).output
        assert not set(output) & set("\x1b\x9b\u202e\r")
        assert "[bold]" in output or command[0] in ("convert", "diff")


def test_check():
    write_raw("good.h5")
    write_raw("bad.h5", arrays={"indices_1": [3, 0, 0, 1, 2]})
    assert run("check", "good.h5").stdout == "good.h5: ok\n"
    assert "bad.h5: array 'indices_1'" in run("check", "bad.h5", "good.h5", status=1).stdout


def test_diff():
    A = random_csr()
    A.data[:2] = 0, np.nan
    bsp.save("a.mtx", A)
    bsp.save("b.h5", A.toarray().astype("float32"), group="x")
    assert "same" in run("diff", "a.mtx", "b.h5", "--group-b", "x").stdout
    run("diff", "b.h5", "a.mtx")
    B = A.toarray()
    B[0, 0], B[29, 19] = B[0, 0] + 0.5, B[29, 19] + 0.25
    bsp.save("b.npz", B)
    lines = run("diff", "a.mtx", "b.npz", "--show", "1", status=1).stdout.splitlines()
    assert lines == ["a.mtx and b.npz differ at 2 positions", "  (0, 0): 0.0 and 0.5", "  ..."]
    assert "1 position\n" in run("diff", "a.mtx", "b.npz", "--atol", "0.3", status=1).stdout
    run("diff", "a.mtx", "b.npz", "--atol", "0.5")
    run("diff", "a.mtx", "b.npz", "--rtol", "1")
    bsp.save("t.h5", A.T)
    assert "30 x 20 and 20 x 30" in run("diff", "a.mtx", "t.h5", status=1).stdout


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.array([2**53 + 1]), np.array([2.0**53])),
        (np.array([np.inf]), np.array([1e308])),
        (np.zeros(2), bsp.Tensor(bsp.SparseList(bsp.Element([0.0]), 2, [0]), fill_value=1)),
        (
            scipy.sparse.coo_array((2,)),
            bsp.Tensor(bsp.SparseList(bsp.Element([]), 2, []), fill_value=1),
        ),
    ],
)
def test_diff_misses_no_difference(first, second):
    bsp.save("a.h5", first)
    bsp.save("b.h5", second)
    run("diff", "a.h5", "b.h5", status=1)


@pytest.mark.parametrize("format", ["CSR", "CSC", "COO", "DMAT"])
def test_spy_in_the_terminal(tiny_blocks, format):
    array = np.zeros((16, 16))
    array[:4, 8:], array[15, 0] = 1, 1
    bsp.save("a.h5", array, format=format)
    assert run("spy", "a.h5", "--size", "4").stdout.splitlines() == [
        "a.h5: 16 x 16, 33 entries",
        "┌────┐",
        "│  @@│",
        "│.   │",
        "└────┘",
        "occupied cells are 6.25% to 100% full",
    ]


@pytest.mark.parametrize("shape", [(50, 50), (0, 0), (2**40, 3), (9,), (4, 5, 6)])
def test_spy_as_a_picture(shape):
    image = pytest.importorskip("matplotlib.image")
    count = int(all(shape))
    bsp.save(
        "$a_$.h5",
        scipy.sparse.coo_array((np.ones(count), np.ones((len(shape), count), int)), shape),
    )
    run("spy", "$a_$.h5", "-o", "a.png", "--size", "50")
    assert image.imread("a.png").std() > 0.05
    run("spy", "$a_$.h5", "a.png", status=2)


@needs_posix
def test_a_progress_bar_shows_on_a_terminal_only():
    command = [sys.executable, "-m", "binsparse", "convert", write_raw(), "a.mtx", "-f"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    ours, theirs = os.openpty()
    environment = {"TERM": "xterm", "PYTHONUTF8": "1"}
    subprocess.run(command, stderr=theirs, stdout=subprocess.DEVNULL, check=True, env=environment)
    shown = os.read(ours, 10_000)
    os.close(ours)
    os.close(theirs)
    assert b"writing" in shown


@pytest.mark.parametrize("command", [[], *([name] for name in main.commands)])
def test_help_has_examples(command):
    assert "Example" in run(*command, "--help").stdout


def test_the_command_knows_every_suffix_in_the_tables():
    """It may not import them, so it has a list of its own."""
    rows = (*containers.containers(), *formats.formats())
    for row in rows:
        for suffix in (suffix for suffix in row.suffixes if suffix.startswith(".")):
            assert convert.KNOWN_SUFFIX.sub("", f"a{suffix}") == "a"
    folders = {suffix for row in rows if row.owns_folder for suffix in row.suffixes}
    assert folders == set(convert.FOLDER_CONTAINERS) == set(remote.FOLDER_SUFFIXES)


def test_concat():
    bsp.save("a.h5", np.array([[1, 2]]), format="CSR", labels=(["a"], ["x", "y"]))
    bsp.save("b.h5ad", np.array([[3, 4]]), labels=(["b"], ["z", "x"]))
    assert "'X': its column 0" in run("concat", "a.h5", "b.h5ad", "c.h5", status=2).stderr
    options = "--join Outer -t -z --format csr --memory 64MB --scratch ."
    assert run("concat", "a.h5", "b.h5ad", "c.h5", *options.split()).stdout.startswith("2 files (")
    assert bsp.load("c.h5").toarray().tolist() == [[1, 4], [2, 0], [0, 3]]
    assert "row_names     x, y, z" in run("info", "c.h5").stdout
    bsp.save("a.h5", np.ones(3), group="extra")
    assert "joined, not 'extra'\n" in run("concat", "a.h5", "a.h5", "d.h5").stderr
    assert "--force" in run("concat", "a.h5", "b.h5ad", status=2).stderr
    assert "among the sources" in run("concat", "a.h5", "c.h5", "./c.h5", "-f", status=2).stderr


def test_diff_compares_names():
    bsp.save("a.h5", np.eye(2), labels=(["a", "b"], [7, 8]))
    bsp.save("b.h5", np.eye(2), labels=(["a", "\x1b"], ["7", "8"]))
    bsp.save("c.mtx", np.eye(2))
    assert run("diff", "a.h5", "b.h5", status=1).stdout.splitlines() == [
        "a.h5 and b.h5 have the same values, but differ in their labels",
        "  row names differ in 1 of 2, first at 1: 'b' and '\\x1b'",
    ]
    assert "the same matrix" in run("diff", "a.h5", "b.h5", "--ignore-labels").stdout
    assert "only a.h5 has row names" in run("diff", "c.mtx", "a.h5").stdout
