"""Parsing and printing: the compiled kernels, their twins and Python's own numbers agree."""

from decimal import Decimal, localcontext
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from binsparse import kernels
from binsparse.kernels.text import count_entries, parse_entries, parse_pairs, print_entries

needs_native = pytest.mark.skipif(not kernels.native, reason="the extension is not built")
# The compiled shortcuts keep away from the end of a text.
PADDING = b"%" + b"." * 120 + b"\n"


def from_both(function, *arguments):
    """The result, on which the compiled kernel and its twin must agree."""
    result = function(*arguments)
    with patch.object(kernels, "native", None):
        assert function(*arguments) == result
    return result


def parsed(text, extents, dtype, index_type="int64", base=1):
    """The bytes of each array, or None if the text is refused."""
    if kernels.native:
        # Bytes end in a spare zero, which would hide a short overrun from the sanitizer.
        text = np.frombuffer(text, np.uint8).copy()
    count = count_entries(text)[1]
    indices = [np.empty(count, index_type) for _ in extents]
    values = dtype and np.empty(count, dtype)
    if not parse_entries(text, indices, values, extents, base):
        return None
    return [array.tobytes() for array in (*indices, values) if array is not None]


def assert_parses_to(tokens, expected):
    """Alone on a line, and after two indices, which takes another loop."""
    for extents, padding in [([], b""), ([], PADDING), ([9, 9], PADDING)]:
        text = "".join(f"{'7 ' * len(extents)}{token}\n" for token in tokens).encode() + padding
        assert from_both(parsed, text, extents, expected.dtype.name)[-1] == expected.tobytes()


def test_floats_at_the_edges():
    tokens = """0 -0 -0.0 +1 .5 5. -.5e1 1.e1 1.5D+02 1d-2 inf -Infinity +NAN -nan 1e400 -1e400
        1e-400 -1e-400 4.9e-324 2.4703282292062327e-324 2.4703282292062328e-324 1e23 1e27 1e28
        1.7976931348623158e308 1.7976931348623159e308 9007199254740993 9007199254740993.0
        18446744073709551616 1.8446744073709551616 0.18446744073709551616 9.999999999999999999
        0e99999999999999999999 1e-99999999999999999999 1e18446744073709551617""".split()  # noqa: SIM905
    tokens += ["0." + "0" * 999 + "1e1000", "9007199254740993." + "0" * 999 + "1"]
    assert_parses_to(tokens, np.array([float(token.lower().replace("d", "e")) for token in tokens]))


def test_fractions_exactly_halfway_round_to_even():
    with localcontext(prec=60):
        sixteenths = (Decimal(2**49) + Decimal(n) / 16 for n in range(64))
        tokens = [f"{number:f}" for number in sixteenths]
    assert_parses_to(tokens, np.array(list(map(float, tokens))))


@pytest.mark.parametrize("digits", [15, 17, 18, 19, 20, 60])
def test_floats_near_halfway_are_rounded_correctly(digits):
    rng = np.random.default_rng(digits)
    lows = rng.uniform(-10, 10, 2000) * 10.0 ** rng.integers(-15, 45, 2000)
    with localcontext(prec=200):
        halves = [(Decimal(low) + Decimal(np.nextafter(low, 0))) / 2 for low in lows]
    tokens = [f"{half:.{digits}g}" for half in halves]
    assert_parses_to(tokens, np.array(list(map(float, tokens))))


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_integers_are_exact_to_their_limits(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    numbers = [low, high, 2**53 + 1, *(10**power - less for power in range(19) for less in (0, 1))]
    for spelling in ("{}", "{:+030d}", "{}.00", "{}0e-1", "{}D0"):
        assert_parses_to([*map(spelling.format, numbers)], np.array(numbers, dtype))
    for token in (low - 1, high + 1, f"{high + 1}.0", 2**64 + 5, "0.5", "1e-1", "1e20", "inf"):
        assert from_both(parsed, f"1 1 {token}\n".encode() + PADDING, [9, 9], dtype) is None


@pytest.mark.parametrize(
    "token",
    ["-", ".", "e1", "1e", "1e+", "--1", "+-1", "1..", "1_0", "0x1", "nan(1)", "infi", "1\0"],
)
@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_what_is_no_number(token, dtype):
    for line in (f"1 1 {token}\n", f"1 {token} 1\n"):
        for padding in (b"", PADDING):
            assert from_both(parsed, line.encode() + padding, [9, 9], dtype) is None


@pytest.mark.parametrize(
    ("index", "extent", "index_type", "fits"),
    [
        (0, 9, "int32", False),
        (9, 9, "int32", True),
        (10, 9, "int32", False),
        (2**31 - 1, 2**63 - 1, "int32", True),
        (2**32 + 1, 2**63 - 1, "int32", False),
        (2**63 - 1, 2**63 - 1, "int64", True),
        (2**63, 2**63 - 1, "int64", False),
    ],
)
def test_an_index_must_fit_its_axis_and_its_array(index, extent, index_type, fits):
    text = f"{index} 1\n".encode() + PADDING
    expected = [np.array(i, index_type).tobytes() for i in (index - 1, 0)] if fits else None
    assert from_both(parsed, text, [extent, 1], None, index_type) == expected


@pytest.mark.parametrize("room", [0, 49, 51])
def test_the_arrays_must_match_the_count(room):
    indices = [np.empty(room, "int32") for _ in range(2)]
    text = b"1 1 1\n" * 50 + PADDING
    assert not from_both(parse_entries, text, indices, np.empty(room), [9, 9], 1)


fields = st.sampled_from(["1", "12", "120", "1234567", "12345678", "123456789", "1e1", "+2.0"])
blanks = st.sampled_from([" "] * 9 + ["\t", "  ", "\v\f\r"])
endings = st.sampled_from(["\n"] * 9 + [" \n", "\n\n", "%1\n", "\n # 1\n", "\n "])


@needs_native
@given(
    st.data(),
    st.integers(0, 4),
    st.sampled_from(["float64", "int64", "uint64", "complex128", None]),
    st.sampled_from(["int32", "int64"]),
    st.integers(0, 1),
)
def test_any_lines_parse_alike(data, rank, dtype, index_type, base):
    rank = rank or int(not dtype)
    width = rank + {"complex128": 2, None: 0}.get(dtype, 1)
    line = st.tuples(*[fields, blanks] * (width - 1), fields, endings).map("".join)
    text = "".join(data.draw(st.lists(line, max_size=12))).encode() + b"\n"
    text += data.draw(st.sampled_from([b"", PADDING]))
    arguments = [2**30] * rank, dtype, index_type, base
    assert from_both(parsed, text, *arguments) is not None
    cut = data.draw(st.integers(0, len(text) - 1))
    damage = data.draw(st.text("019+-.eEdD \n#n_é\0", max_size=4)).encode()
    from_both(count_entries, damaged := text[:cut] + damage + text[cut:])
    from_both(parsed, damaged, *arguments)


@pytest.mark.parametrize("line", [b"\n", b"1\n", b" 1\n", b"#\n"])
def test_counting_many_short_lines(line):
    assert from_both(count_entries, line * 999) == (999, 999 * (b"1" in line))


def printed(*arguments):
    return bytes(print_entries(*arguments))


def test_floats_are_printed_shortest():
    values = [0.0, -0.0, 3.0, 0.1, 1e-4, 1e-5, 1e16, 5e-324, -np.inf, -np.nan]
    text = from_both(printed, [], np.array(values), 1)
    assert b" ".join(text.split()) == b"0 -0 3 0.1 0.0001 1e-05 1e+16 5e-324 -inf nan"


@pytest.mark.parametrize("dtype", ["float64", "int64", "uint64", "complex128"])
@pytest.mark.parametrize("index_type", ["int32", "int64"])
def test_printed_entries_come_back_exactly(dtype, index_type):
    rng, count, extent = np.random.default_rng(0), 6000, np.iinfo(index_type).max
    bits = rng.integers(0, 2**64, count, np.uint64)
    if dtype in ("int64", "uint64"):
        values = bits.view(dtype) >> rng.integers(0, 64, count).astype(dtype)
    else:
        usual = rng.normal(size=count) * 10.0 ** rng.integers(-6, 18, count)
        floats = [np.nan_to_num(bits.view(float)), usual, usual.round(), 2.0 ** np.r_[-1074:1024]]
        values = np.concatenate(floats).view(dtype)
    axis = (rng.integers(0, extent, values.size) >> rng.integers(0, 64, values.size)).astype(
        index_type
    )
    text = from_both(printed, [axis, axis], values, 1)
    expected = [axis.tobytes(), axis.tobytes(), values.tobytes()]
    assert from_both(parsed, text, [extent] * 2, dtype, index_type) == expected


@needs_native
def test_unfit_buffers_are_refused():
    one, two, value = np.zeros(1, "int32"), np.zeros(2, "int32"), np.zeros(1)
    unaligned = np.zeros(9, np.uint8)[1:].view(float)
    for text, indices, values, extents, message in [
        (b"1 1", [one], value, [9], "no end"),
        (b"1 1\n", [two], value, [9], "differ"),
        (b"1 1\n", [one, np.zeros(1, "int64")], value, [9, 9], "differ"),
        (b"1 1\n", [np.zeros(1, "int16")], value, [9], "32 or 64"),
        (b"1 1\n", [one], np.zeros(1, "float32"), [9], "do not fit"),
        (b"1 1\n", [one], unaligned, [9], "aligned"),
        (b"1 1\n", [one], np.frombuffer(bytes(8)), [9], "read-only"),
        (b"1 1\n", [two], np.zeros(4)[::2], [9], "contiguous"),
        (b"1 1\n", [one], value, [], "extent"),
    ]:
        with pytest.raises(ValueError, match=message):
            parse_entries(text, indices, values, extents, 1)
    with pytest.raises(ValueError, match="may not fit"):
        kernels.native.print_entries(bytearray(49), [one], value, "f", 1, 1)


def parsed_pairs(text, *arguments):
    rows = parse_pairs(np.frombuffer(text, np.uint8).copy() if kernels.native else text, *arguments)
    return rows and [array.tobytes() for array in rows]


@needs_native
@given(st.data(), st.booleans(), st.sampled_from(["int32", "int64"]), st.integers(0, 1))
def test_any_pairs_parse_alike(data, has_queries, index_type, base):
    indices = st.sampled_from(["1:", "012:", "1234567:", "12345678:", "2147483647:"][: 4 + base])
    pairs = st.lists(st.tuples(blanks, indices, fields).map("".join), max_size=4).map("".join)
    line = st.tuples(fields, st.just(" qid:7" * has_queries), pairs, endings).map("".join)
    text = "".join(data.draw(st.lists(line, max_size=5))).encode() + b"\n"
    text += data.draw(st.sampled_from([b"", PADDING]))
    assert from_both(parsed_pairs, text, base, has_queries, index_type) is not None
    cut = data.draw(st.integers(0, len(text) - 1))
    damage = data.draw(st.text("019+-.e: \n#q_é\0", max_size=3)).encode()
    from_both(parsed_pairs, text[:cut] + damage + text[cut:], base, has_queries, index_type)
