import gc
import os

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_identical, assert_same, random_csr, read_raw, slow_property

import binsparse as bsp


@pytest.mark.filterwarnings("ignore:The data type .* does not have a Zarr V3 specification")
def test_values_and_types_come_back(path):
    names = ["α", "", "long name"]  # noqa: RUF001
    saved = {
        "X": random_csr(),
        "z": [False, 1, np.array([1]), np.array(1), 1.0, None, "", 2**80, 1 - 2j, b"\0\xff"],
        "a": (float("nan"), -0.0, float("-inf"), np.float32(0.1), np.bool_(True), np.float16(2)),
        "strings": [np.array(names), np.array(names, object), np.array([[b"a"], [b"\xff"]])],
        "more": [np.array(names, "T"), np.array("one"), np.array([], str), names],
        7: {},
        "7": [[], ()],
        "a/b": {"values": np.eye(2), "binsparse": [np.ones(1)], "x.npy": [1], "zarr.json": [2]},
        **{
            key: [key]
            for key in (
                "",
                ".",
                "..",
                "/",
                "a%2Fb",
                "x" * (300 if os.name == "posix" else 50),
                "__x",
                "\0",
                "A\n",
            )
        },
    }
    bsp.save(path, saved)
    assert_identical(bsp.load(path), saved)
    assert bsp.validate(path) == []
    bsp.convert(path, "copy.h5")
    assert_identical(bsp.load("copy.h5"), saved)


keys = st.integers(-3, 12) | st.text("ab/.%~1", max_size=3)
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just(np.ones(1))
trees = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=12
)


@slow_property(20)
@given(st.dictionaries(keys, trees), st.sampled_from(["a.h5", "a.bsp.npz", "a.bspnpy"]))
def test_random_objects(saved, name):
    bsp.save(name, saved)
    assert_identical(bsp.load(name), saved)
    with bsp.open(name) as file:
        assert list(file) == list(saved)
        assert all(key in file for key in saved)


def test_each_tensor_is_an_ordinary_group_and_options_reach_the_sparse_ones():
    saved = {"meta": [{"X": random_csr()}], "y": np.arange(3)}
    bsp.save("a.h5", saved, format="COO", dtype="float32", attrs={"run": 1})
    assert read_raw("a.h5", "meta/0/X")[0]["binsparse"]["format"] == "COO"
    loaded = bsp.load("a.h5", format="CSC")
    assert (loaded["meta"][0]["X"].format, loaded["meta"][0]["X"].dtype) == ("csc", np.float32)
    assert_same(loaded["y"], np.arange(3))
    assert bsp.info("a.h5").attrs == {"run": 1}


def test_keys_read_only_what_is_named():
    bsp.save("a.h5", {"X": random_csr(), "meta": {"seed": 7}, 3: "x"})
    with h5py.File("a.h5", "r+") as file:
        del file["X/values"]
    assert bsp.load("a.h5", keys=[3, "meta/seed"]) == {3: "x", "meta/seed": 7}
    assert bsp.load("a.h5", group="meta/seed") == 7
    with pytest.raises(KeyError, match=r"a\.h5: there is no 'Y'; there is 'X', 'meta', 3"):
        bsp.load("a.h5", keys=["Y"])


def test_a_bad_member_is_named_and_nothing_is_written():
    cycle = {"a": [1]}
    cycle["a"].append(cycle)
    deep = []
    for _ in range(70):
        deep = [deep]
    for saved, message in [
        (cycle, r"obj\['a'\]\[1\]: it contains itself"),
        ({"X": random_csr(), "m": {"f": print}}, r"obj\['m'\]\['f'\]: cannot save"),
        ({"m": {1.5: 0}}, r"obj\['m'\]: a key must be"),
        ({"m": np.array([1, "a"], object)}, r"obj\['m'\]: .*object"),
        ({"m": np.array(["a\0b"])}, r"obj\['m'\]: .*NUL"),
        (deep, "deeper than"),
    ]:
        with pytest.raises(bsp.BinsparseError, match=rf"^a\.h5: .*{message}"):
            bsp.save("a.h5", saved)
    assert os.listdir() == []


def test_plain_datasets_of_someone_elses_file():
    with h5py.File("a.h5", "w") as file:
        file.attrs["title"] = "theirs"
        file["flags"], file["text"], file["half"] = [True, False], ["é", "b"], np.ones(2, ">f2")
        file["fixed"], file["h5py"], file["scalar"] = np.array([b"ab"]), [1j], "word"
        for name in ("real imag", "x y"):
            file[name] = np.array([(1, 2)], [(field, "f4") for field in name.split()])
        file.create_dataset("n/10", data=np.arange(12).reshape(3, 4), chunks=(2, 3), compression=1)
        file["n/9"] = 4
    assert_identical(
        bsp.load("a.h5", complex_fields=("x", "y")),
        {
            "fixed": np.array(["ab"]),
            "flags": np.array([True, False]),
            "h5py": np.array([1j]),
            "half": np.ones(2, "f2"),
            "n": {"9": np.array(4), "10": np.arange(12).reshape(3, 4)},
            "real imag": np.complex64([1 + 2j]),
            "scalar": "word",
            "text": np.array(["é", "b"]),
            "x y": np.complex64([1 + 2j]),
        },
    )
    with bsp.open("a.h5") as file:
        assert file["n"][10][1:, 2].tolist() == [6, 10]
        assert file.attrs == {"title": "theirs"}


def test_open_is_a_mapping(path):
    A = random_csr()
    bsp.save(path, {"value": [[A * i * j for j in range(2)] for i in range(11)], "seed": 7})
    with bsp.open(path) as file:
        assert (len(file), list(file), "seed" in file, "x" in file) == (
            2,
            ["value", "seed"],
            True,
            False,
        )
        assert ("/" in file, "value/3/1" in file, "seed/x" in file) == (False, True, False)
        assert list(file["value"]) == list(range(11))
        assert file.get("x") is None
        lazy = file["value"][-1][1]
        assert (lazy.shape, lazy.dtype, lazy.format, len(lazy)) == ((30, 20), float, "CSR", 30)
        assert_same(lazy.read(), A * 10)
        with pytest.raises(bsp.BinsparseError, match="open for reading"):
            file["x"] = 1


def test_changes_commit_together(path):
    A = random_csr()
    with bsp.open(path, "w", format="CSC") as file:
        for key in ("10", "9", 2):
            file[key] = A
        file["deep/er"] = {"x": 1}
        file["list"] = [1, A, 3]
        file.attrs["note"] = np.int8(1)
        assert not os.path.exists(path)
        assert_same(file["9"][2:4], A[2:4])
    with bsp.open(path, "a") as file:
        stale = file["9"]
        file["9"] = file["9"]
        with pytest.raises(bsp.BinsparseError, match="replaced"):
            stale[0]
        with pytest.raises(bsp.ConversionError):
            file["10"] = print
        file[2] = "now a string"
        file["deep"]["er"]["y"] = np.ones(2)
        file["list"][3] = 4
        del file["list"][0], file["deep/er/x"]
        assert len(file) == 5
        assert bsp.load(path)["list"][0] == 1
    expected = {
        2: "now a string",
        "9": A.tocsc(),
        "10": A.tocsc(),
        "deep": {"er": {"y": np.ones(2)}},
    }
    assert_identical(bsp.load(path), expected | {"list": [A.tocsc(), 3, 4]})
    assert bsp.info(path).attrs == {"note": 1}


def test_a_root_tensor_with_members_beside_it(path):
    A = random_csr()
    with bsp.open(path, "w") as file:
        file["names"] = np.array(["a"])
        file["/"] = A
        file["seed"] = 7
        with pytest.raises(bsp.ConversionError, match="collides"):
            file["values"] = 1
    assert_same(bsp.load(path), A)
    with bsp.open(path, "a") as file:
        assert (list(file), "/" in file) == (["names", "seed"], True)
        del file["/"]
    assert_identical(bsp.load(path), {"names": np.array(["a"]), "seed": 7})


def test_a_failed_or_forgotten_block_changes_nothing(path):
    bsp.save(path, {"x": 1})
    with pytest.raises(ZeroDivisionError), bsp.open(path, "a") as file:  # noqa: PT012
        del file["x"]
        file["y"] = 1 / 0
    with pytest.warns(RuntimeWarning, match="never closed"):  # noqa: PT031
        bsp.open(path, "w")["z"] = 1
        gc.collect()
    assert (bsp.load(path), os.listdir()) == ({"x": 1}, [path])


def test_a_change_that_fails_half_done_is_never_committed():
    bsp.save("a.bspnpy", {"x": np.ones(1)})
    with pytest.raises(bsp.ConversionError, match="half-done"):  # noqa: PT012
        with bsp.open("a.bspnpy", "a", compression="gzip") as file:
            with pytest.raises(bsp.ConversionError, match="no gzip compression"):
                file["x"] = np.zeros(1)
    assert bsp.load("a.bspnpy")["x"] == 1


def test_a_saved_group_joins_or_replaces_the_keys_of_a_dict():
    bsp.save("a.h5", {"seed": 7, "b": 1})
    bsp.save("a.h5", np.ones(1), group="seed")
    bsp.save("a.h5", [1], group="a")
    assert_identical(bsp.load("a.h5"), {"seed": np.ones(1), "b": 1, "a": [1]})


def test_many_tensors_hold_no_files_open():
    resource = pytest.importorskip("resource")
    bsp.save("a.bspnpy", [np.ones(1)] * 400)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (300, limits[1]))
    try:
        bsp.convert("a.bspnpy", "b.bspnpy")
        assert len(bsp.load("b.bspnpy")) == len(bsp.info("b.bspnpy").members) == 400
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_key_never_stands_for_another_one(path):
    one = np.ones(1)
    bsp.save(path, {"list": [0 * one, one, 2 * one], 7: 7, "a/b": 1, "x": {"a/b": one}})
    with bsp.open(path, "a") as file:
        del file["list"][0], file["x/a/b"]
        file["list/2"], file["007"], file["a:b"], file["a%3Ab"] = 9 * one, 0, one, 2 * one
        file["moved"] = file.pop("a:b")
    bsp.save(path, 2, group="a/b")
    expected = {"list": [one, 2 * one, 9 * one], 7: 7, "a/b": 2, "x": {}, "007": 0}
    assert_identical(bsp.load(path), expected | {"a%3Ab": 2 * one, "moved": one})


def test_strings_in_any_memory_order(path):
    strings = np.array([["a", "b", "c"], ["d", "e", "f"]])
    bsp.save(path, [strings.T, strings.astype(object).T, strings.astype(">U1")])
    assert [array.tolist() for array in bsp.load(path)] == [strings.T.tolist()] * 2 + [
        strings.tolist()
    ]


def test_nothing_is_dropped_quietly():
    bsp.save("a.h5", np.ones(1))
    with bsp.open("a.h5") as file, pytest.raises(bsp.ConversionError, match="open group"):
        bsp.save("a.h5", file)
    with pytest.raises(bsp.ConversionError, match="can have attrs"):
        bsp.save("a.h5", "text", group="s", attrs={"a": 1})
    with bsp.open("a.h5", "w") as file:
        file.attrs["n"] = 1
        file["/"] = {"x": 1}
        file["g/values"] = file["g/indices_0"] = np.ones(1)
    with h5py.File("a.h5", "r+") as file:
        file["named type"] = np.dtype("f4")
    assert (bsp.info("a.h5").attrs, list(bsp.load("a.h5"))) == ({"n": 1}, ["x", "g"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("library", ["h5py", "zarr"])
def test_the_callers_group_stays_sound(library):
    A, name = random_csr(), "a.h5" if library == "h5py" else "a.zarr"
    module = pytest.importorskip(library)
    bsp.save(name, {"X": A, "Y": A})
    if library == "zarr":
        module.consolidate_metadata(name)
    group = (module.File if library == "h5py" else module.open_group)(name, mode="a")
    bsp.convert(group, group, group="X", target_group="X", format="COO")
    with pytest.raises(ZeroDivisionError), bsp.open(group, "a") as file:  # noqa: PT012
        del file["Y"]
        file["Z"] = 1 / 0
    assert_identical(bsp.load(group), {"X": A.tocoo()})
    if library == "zarr":
        assert sorted(module.open_group(name, mode="r")["X"]) == [
            "indices_0",
            "indices_1",
            "values",
        ]
    else:
        group.close()


def test_a_key_means_the_same_before_and_after_a_listing():
    bsp.save("a.h5", {"b": random_csr(3, 3, 0.5), "s": "hi"})
    with h5py.File("a.h5", "r+") as file:
        file.copy("b", "s")
    with bsp.open("a.h5") as file:
        assert file["s"] == dict(file)["s"] == "hi"


def test_popitem_gives_a_member_that_can_be_used_and_clear_empties_a_list():
    bsp.save("a.h5", {"X": (A := random_csr()), "items": [1, A, 3]})
    with bsp.open("a.h5", "a") as file:
        key, value = file.popitem()
        file["items"].clear()
        with pytest.raises(KeyError):
            file["items"].popitem()
    assert key == "X" and bsp.load("a.h5") == {"items": []}
    assert_same(value, A)


def test_a_converted_dict_takes_numpys_numbers_as_attrs():
    bsp.save("a.h5", {"seed": 7})
    bsp.convert("a.h5", "b.h5", attrs={"count": np.int64(3)})
    assert bsp.info("b.h5").attrs == {"count": 3}
