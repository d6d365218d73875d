"""Saying what a table means, and what happens when nothing says."""

import os
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same
from support.text import labels_of, load_text

import binsparse as bsp
from binsparse.cli import main
from binsparse.formats.text.tables import rows as table_rows
from binsparse.formats.text.tables import table
from binsparse.lazy import stored
from binsparse.runtime.limits import SIZES

arrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")


def opened(content, name="a.csv", **options):
    Path(name).write_text(content)
    return bsp.open_table(name, **options)


def labels(X):
    return [None if own is None else own.tolist() for own in X.labels]


def run(*arguments):
    return CliRunner().invoke(main, arguments)


@given(
    rows=st.lists(st.tuples(*[st.integers(0, 5)] * 2, st.integers(1, 9)), min_size=1, max_size=30),
    ids=st.sampled_from(["positions", "names"]),
    kind=st.sampled_from(["axes", "square", "symmetric"]),
    duplicates=st.sampled_from(["sum", "last"]),
    suffix=st.sampled_from([".csv", ".txt", ".parquet"]),
    cut=st.integers(1, 30),
    is_large=st.booleans(),
    has_arrow=st.booleans(),
)
def test_every_option_against_a_dict(
    tiny_blocks, rows, ids, kind, duplicates, suffix, cut, is_large, has_arrow
):
    parts = {f"p{n}{suffix}": own for n, own in enumerate([rows[:cut], rows[cut:]]) if own}
    for name, own in parts.items():
        if suffix == ".parquet":
            parquet.write_table(
                arrow.table(dict(zip("abv", zip(*own, strict=True), strict=True))), name
            )
        else:
            Path(name).write_text("a,b,v\n" + "".join(f"{a},{b},{v}\n" for a, b, v in own))
    numbers, expected = [{}, {}] if kind == "axes" else [{}] * 2, Counter()
    for *ends, value in rows:
        if ids == "names":
            ends = [own.setdefault(str(n), len(own)) for own, n in zip(numbers, ends, strict=True)]
        for key in {tuple(ends), tuple(ends[::-1] if kind == "symmetric" else ends)}:
            expected[key] = value + expected[key] * (duplicates == "sum")
    shape = np.max([*expected], axis=0) + 1
    dense = np.zeros(shape if kind == "axes" else [max(shape)] * 2)
    dense[tuple(np.transpose([*expected]))] = [*expected.values()]
    options = {"square": kind != "axes", "symmetric": kind == "symmetric"}
    with pytest.MonkeyPatch.context() as patch:
        if is_large:
            patch.setattr(stored, "has_room_for", lambda size: False)
            patch.setattr(table, "BYTES_FOR_A_ROW", 2**62)
        if not has_arrow:
            encode = table_rows._encode
            patch.setattr(table_rows, "_optional_arrow", lambda: None)
            patch.setattr(
                table_rows,
                "_encode",
                lambda own: encode([getattr(p, "to_pylist", lambda p=p: p)() for p in own]),
            )
        X = bsp.open_table(parts, ids=ids, duplicates=duplicates, **options)
        bsp.save("out.h5", X, memory=300 if is_large else None)
        assert labels(X) == [[*own] or None for own in numbers]
        assert X.nnz >= len(expected)
    assert np.array_equal(bsp.load("out.h5", to="numpy"), dense)
    assert bsp.info("out.h5").format == "CSR"


def test_a_table_is_a_lazy_tensor_like_any_other():
    X = opened("user,film,stars\nann,up,4\nbob,it,2\nann,it,5\n")
    again = pickle.loads(pickle.dumps(X))
    assert_same(again.select(["bob"], ["it", "up"])[...], [[2.0, 0]])
    assert (X.format, X.nnz, X.T.shape) == ("CSR", 3, (2, 2))


@pytest.mark.parametrize("memory", [None, 1])
def test_duplicates_can_be_an_error(monkeypatch, memory):
    if memory:
        monkeypatch.setattr(stored, "has_room_for", lambda size: False)
    with pytest.raises(bsp.FormatError, match=r"a\.csv: the ids 'ann', 7 are in several rows"):
        opened("u,i,n\nann,7,1\nbob,7,1\nann,7,1\n", duplicates="error", index_base=1).sum()


def test_shape_and_base():
    content = "i,j,v\n1,1,2.5\n3,2,4\n"
    assert_same(
        opened(content, index_base=1, shape=(None, 3))[...], [[2.5, 0, 0], [0] * 3, [0, 4, 0]]
    )
    assert bsp.load("a.csv", index_base=1).shape == (3, 2)
    assert bsp.open_table("a.csv", square=True).shape == (4, 4)
    assert opened("0 5\n1 2\n", "a.txt", square=False).shape == (2, 6)
    with pytest.raises(bsp.FormatError, match=r"need 4 row indices, and shape= .* gives 3"):
        bsp.open_table("a.csv", shape=(3, 3))
    with pytest.raises(bsp.FormatError, match="index_base=0"):
        bsp.load("a.txt", index_base=1)


@pytest.mark.parametrize(
    "options",
    [
        {"ids": "x"},
        {"duplicates": "first"},
        {"shape": 3},
        {"shape": (1,)},
        {"shape": (-1, 1)},
        {"symmetric": True, "square": False},
        {"square": True, "shape": (5, 6)},
    ],
)
def test_options_that_mean_nothing(options):
    with pytest.raises(bsp.OptionError):
        opened("i,j\n0,1\n", **options)


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize("before", [0, 300])
def test_leading_zeros_make_names(tiny_pieces, separator, before):
    content = "i,j,v\n" + "7,1,0.05\n" * before + "7,0,1\n007,1,2\n"
    X = opened(content.replace(",", separator), "a.txt")
    assert labels(X) == [["7", "007"], None]
    assert bsp.open_table("a.txt", ids="positions").shape == (8, 2)


def test_names_that_overlap_need_a_word():
    for name, separator in ("a.csv", ","), ("a.txt", " "):
        content = "sender,receiver,weight\nann,bob,1\nbob,ann,2\n".replace(",", separator)
        with pytest.raises(bsp.FormatError, match=r"both columns .* 'ann'.*square=True"):
            load_text(content, name)
        assert_same(bsp.open_table(name, square=True)[...], [[0.0, 1], [2, 0]])
        assert labels(bsp.open_table(name, square=False)) == [["ann", "bob"], ["bob", "ann"]]
        assert load_text(
            content.replace("nn" + separator + "2", "nna" + separator + "2").replace(
                "\nbob", "\ncy"
            ),
            name,
        ).shape == (2, 2)


@pytest.mark.parametrize(
    "content",
    [
        "source,target,time\n1,2,5\n",
        "a,b,created_at\n1,2,5\n",
        "a,b,when\n1,2,1700000100\n",
        "1,2,1082040961\n3,4,1082155839\n",
        "1,2,1700000100000\n",
    ],
)
def test_times_are_not_added_up(content):
    with pytest.raises(bsp.FormatError, match=r"not just two ids and a value.*columns="):
        load_text(content, "a.csv")
    assert bsp.load("a.csv", columns=[0, 1]).max() == 1


def test_a_name_that_starts_with_a_mark(tiny_pieces):
    for content in "ann\tbob\n#py\tbob\nbob\t#py\n", "#py bob\nann bob\n#a b c\nbob #py\n":
        with pytest.raises(bsp.FormatError, match=r"'#py.*could be an entry or a comment"):
            load_text(content, "a.edges")
        assert bsp.load("a.edges", columns=[0, 1]).nnz == 3
        assert "#py" in labels_of("a.edges", columns=[0, 1])[0]["names"]


def test_networkx_edges_without_a_weight_count_one():
    assert_same(load_text("0 1 {}\n1 0 {'weight': 2.5}\n1 1 {}\n", "a.txt"), [[0, 1], [2.5, 1]])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("% sym unweighted\n% 1 3 3\n1 2\n", [[0.0, 1, 0], [1, 0, 0], [0, 0, 0]]),
        ("% bip posweighted\n% 2 1 3\n1 1 2 1082040961\n1 2 5 1082040962\n", [[2.0, 5, 0]]),
        ("% asym positive\n2 1\n2 1\n", [[0.0, 0], [2, 0]]),
    ],
)
def test_konects_header_is_obeyed(content, expected):
    assert_same(load_text(content, "out.graph"), expected)
    assert_same(bsp.open_table("out.graph")[...], expected)


def write_parts(folder, parts):
    for name, columns in parts.items():
        os.makedirs(Path(folder, name).parent, exist_ok=True)
        parquet.write_table(arrow.table(columns), Path(folder, name))


def test_parts_may_differ_in_order_and_type():
    parts = {
        "part-2.parquet": {"i": [0], "j": [1], "v": [2]},
        "part-10.parquet": {"v": [0.5], "j": [1], "i": [0]},
    }
    write_parts("t", parts)
    for name in "_SUCCESS", ".part-2.parquet.crc", "part-3.parquet":
        Path("t", name).touch()
    assert_same(bsp.load("t"), [[0, 2.5]])
    assert_same(bsp.open_table("t", duplicates="last")[...], [[0, 0.5]])
    write_parts("t", {"part-11.parquet": {"i": [0], "k": [1], "v": [2]}})
    with pytest.raises(bsp.FormatError, match=r"part-11\.parquet: its columns are not those"):
        bsp.load("t")


def test_only_the_first_part_needs_a_header():
    Path("xaa").write_text("src,dst,weight\n0,1,2\n")
    Path("xab").write_text("2,0,3\n")
    assert_same(bsp.open_table(["xaa", "xab"])[...], [[0.0, 2, 0], [0, 0, 0], [3, 0, 0]])


def test_the_keys_of_a_partition_are_columns():
    rows = arrow.table(
        {"shop": ["a b", "c", "c"], "year": [1, 1, 2], "item": [0, 1, 1], "n": [1, 2, 4]}
    )
    parquet.write_to_dataset(rows, "t", partition_cols=["shop", "year"])
    X = bsp.open_table("t", columns=["shop", "item", "n"])
    assert (X[...].toarray().tolist(), labels(X)) == ([[1, 0], [0, 6]], [["a b", "c"], None])
    with pytest.raises(bsp.FormatError, match="columns="):
        bsp.load("t")


def test_a_folder_of_separate_tables_is_not_taken_for_one():
    write_parts("t", {f"{name}.parquet": {"i": [0], "j": [1]} for name in ("train", "test")})
    with pytest.raises(bsp.FormatError, match="open_table"):
        bsp.load("t")
    assert bsp.open_table("t")[0, 1] == 2


def test_parquet_that_could_be_dense():
    write_parts(".", {"a.parquet": {"a": [0, 3], "b": [1, 0], "c": [2, 0]}})
    with pytest.raises(bsp.FormatError, match="dense"):
        bsp.load("a.parquet")
    assert bsp.open_table("a.parquet").shape == (4, 2)


def test_a_named_range_index_is_a_column():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"j": [1, 0], "value": [5.0, 6]}, pandas.RangeIndex(1, 4, 2, name="i"))
    frame.to_parquet("a.parquet")
    assert_same(bsp.load("a.parquet"), [[0.0, 0], [0, 5], [0, 0], [6, 0]])


@pytest.mark.parametrize("target", ["a.h5ad", "a.10x", "a.mat", "a.npy"])
def test_huge_ids_name_the_way_out(target):
    Path("a.csv").write_text(f"source,target\n{10**12},{2 * 10**12}\n")
    with pytest.raises(bsp.BinsparseError, match="ids='names'"):
        bsp.convert("a.csv", target, format="dense" if target == "a.npy" else None)
    assert run("convert", "a.csv", "b.h5ad", "--ids", "names").exit_code == 0
    assert bsp.load("b.h5ad", to="tensor").labels[1].tolist() == [str(10**12), str(2 * 10**12)]


def test_concat_does_not_shift_ids():
    Path("a.csv").write_text("i,j,v\n0,0,1\n1,1,2\n")
    Path("b.csv").write_text("i,j,v\n2,1,3\n")
    with pytest.raises(bsp.ConversionError, match="open_table"):
        bsp.concat(["a.csv", "b.csv"])
    for flags in [], ["--duplicates", "last"]:
        assert "--one-table" in run("concat", "a.csv", "b.csv", "c.h5", *flags).stderr
    for command in "concat", "convert":
        assert run(command, "a.csv", "b.csv", "c.h5", "--one-table", "-f").exit_code == 0
        assert_same(bsp.load("c.h5"), [[1.0, 0], [0, 2], [0, 3]])
    assert run("concat", "a.csv", "b.csv", "d.h5", "--shape", "3,2").exit_code == 0
    assert bsp.info("d.h5").shape == (6, 2)


def test_the_commands_flags():
    Path("a.txt").write_text("1 2 5\n1 2 7\n")
    flags = [
        "--symmetric",
        "--index-base",
        "1",
        "--duplicates",
        "last",
        "--shape",
        "3x3",
        "--structure",
        "symmetric",
    ]
    assert run("convert", "a.txt", "a.h5", *flags).exit_code == 0
    assert_same(bsp.load("a.h5", structure="keep"), [[0.0, 0, 0], [7, 0, 0], [0, 0, 0]])


@pytest.mark.parametrize("name", ["a.mtx", "a.mtx.gz", "a.tns", "a.libsvm", "a.bsp.h5", "a.npz"])
def test_another_format_is_never_read_as_a_table(name):
    bsp.save("m.h5", np.array([[0, 0, 0], [5.0, 0, 0], [0, 0, 1]]), format="CSR")
    bsp.convert("m.h5", name)
    with pytest.raises(bsp.OptionError, match=rf"{name}.*not a table of entries"):
        bsp.open_table(name)
    assert "not a table of entries" in run("convert", name, "out.h5", "--symmetric").output


def test_a_table_in_memory_is_no_list_of_files():
    with pytest.raises(bsp.OptionError, match="reads files"):
        bsp.open_table(arrow.table({"a": [0], "b": [1]}))


@pytest.mark.parametrize("headings", [("user", "item", "rating"), ("a", "b", "value")])
def test_a_key_that_is_an_id_has_no_place_of_its_own(headings):
    entries = arrow.table([[0, 1, 1], [2, 0, 1], [1.0, 2, 3]], names=headings)
    parquet.write_to_dataset(entries, "d", partition_cols=[headings[0]])
    with pytest.raises(bsp.FormatError, match=r"lost its place.*columns="):
        bsp.load("d")
    assert_same(bsp.load("d", columns=headings), [[0, 0, 1], [2.0, 3, 0]])


@pytest.mark.parametrize("key", ["site", "license"])
def test_no_partition_is_taken_for_a_note(key):
    sites = ["a.com", "b.md", "c.json", "d.csv"]
    entries = arrow.table({key: sites, "item": [0, 1, 2, 3], "value": [1.0, 2, 3, 4]})
    parquet.write_to_dataset(entries, "d", partition_cols=[key])
    X = bsp.open_table("d", columns=[key, "item", "value"])
    assert labels(X)[0] == sites
    assert_same(X[...], np.diag([1.0, 2, 3, 4]))


@pytest.mark.parametrize("header", ["", "dst,w\n"])
@pytest.mark.parametrize("last", ["2", "x"])
def test_the_keys_of_partitioned_text_are_columns(header, last):
    for key, rows in {"0": "1,5\n2,3\n", "1": "1,4\n", last: "0,7\n"}.items():
        Path(f"d/src={key}").mkdir(parents=True)
        Path(f"d/src={key}/part-0.csv").write_text(header + rows)
    with pytest.raises(bsp.FormatError, match=r"keys, 'src', are columns too"):
        bsp.load("d")
    X = bsp.open_table("d", columns=["src", 0, 1], square=False)
    assert_same(X[...], [[0, 5.0, 3], [0, 4, 0], [7, 0, 0]])
    assert labels(X)[0] == (["0", "1", "x"] if last == "x" else None)


@pytest.mark.parametrize(
    ("first", "later", "cause"),
    [
        ("source,target\na,b\n", "source,target,weight\nb,c,4\n", "not those of"),
        ("0,1,5\n1,2,6\n", "weight,source,target\n7,0,1\n", "has 3, without a header"),
        ("a,x,1\nb,y,2\na,y,2\n", "c,z,oops\nd,w,1\na,w,1\n", "line 1: 'oops' is not a number"),
        ("0,1,5\n1,2,6\n", "x,1,2\n0,0,1\n1,1,1\n", "line 1: the id 'x'"),
    ],
)
def test_nothing_in_a_later_part_is_passed_over(first, later, cause):
    Path("1.csv").write_text(first)
    Path("2.csv").write_text(later)
    with pytest.raises(bsp.FormatError, match=rf"2\.csv.*{cause}"):
        bsp.open_table(["1.csv", "2.csv"])


def test_a_later_part_may_start_with_a_name_like_a_heading():
    Path("1.csv").write_text("ann,bob\nbob,cy\nann,cy\n")
    Path("2.csv").write_text("cy,data\nann,dan\n")
    assert bsp.open_table(["1.csv", "2.csv"], square=True).sum() == 5


def test_every_part_gives_its_declared_shape_and_names():
    for part, rows in {"1": ["a", "b"], "2": ["c", "a", "d"]}.items():
        matrix = np.zeros((len(rows), 3 * len(rows)))
        matrix[0, 1] = 1
        bsp.save("m.h5", matrix, format="CSR", labels=[rows, None])
        bsp.convert("m.h5", f"{part}.parquet")
    X = bsp.open_table(["1.parquet", "2.parquet"])
    assert (X.shape, labels(X)[0]) == ((4, 9), ["a", "b", "c", "d"])


@pytest.mark.parametrize("suffix", [".csv", ".txt"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('"user","item"\n"a","US"\n"b",NA\n', "line 3: the id 'NA' is R's mark"),
        ("user,item\na,x\nb,#N/A\n", "line 3: the id '#N/A' is a spreadsheet's error"),
        ("user,item\na,x\nb,#REF!\n", "line 3: the id '#REF!' is a spreadsheet's error"),
        ('user,item\na,x\nb,"say \\"hi\\""\n', "line 3: .* backslash before a quote"),
    ],
)
def test_what_only_looks_like_a_name(content, cause, suffix):
    with pytest.raises(bsp.FormatError, match=cause):
        opened(content, f"a{suffix}")


def test_names_that_only_look_missing():
    assert labels(opened("user,item\na,NA\nb,US\n"))[1] == ["NA", "US"]
    assert labels(opened('"user","item"\n"a","NA"\n"b","US"\n'))[1] == ["NA", "US"]
    assert labels(opened("user,item\na,#N/A\n", ids="names"))[1] == ["#N/A"]


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("Ann Lee E1 {}\nBo Ek E2 {}\n", "a.edgelist", "names have blanks"),
        ("#x.py\n# GMT Sat Jan  2 10:00:00 2027\n# \n0 1 2\n1 0 2\n", "a.adjlist", "adjacency"),
        ("user,item,n\n0,1,20190101\n1,2,20201231\n", "a.csv", "not just two ids and a value"),
    ],
)
def test_other_meanings_are_refused(content, name, cause):
    with pytest.raises(bsp.FormatError, match=cause):
        opened(content, name)


@pytest.mark.parametrize("command", ["convert a.csv b.h5", "concat a.csv b.h5"])
def test_a_table_beyond_the_memory_is_never_held(monkeypatch, command):
    Path("a.csv").write_text(
        "row,col,value\n" + "".join(f"{n},{n % 7},2\n" for n in range(200_000))
    )
    monkeypatch.setattr(SIZES, "stream_bytes", 0)
    monkeypatch.setattr(SIZES, "block_entries", 20_000)
    monkeypatch.setattr(table.Table, "read", lambda _: pytest.fail("it was read whole"))
    assert bsp.open_table("a.csv", memory="1MB").shape == (200_000, 7)
    result = run(*command.split(), "--one-table", "--memory", "1MB")
    assert result.exit_code == 0, result.output
    assert bsp.load("b.h5").sum() == 400_000
