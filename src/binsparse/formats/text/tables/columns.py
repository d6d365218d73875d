"""Choosing which columns of a table hold the ids and which holds the values."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from binsparse.errors import FormatError, NotFoundError, OptionError, brief, listing
from binsparse.runtime import limits

#: A spreadsheet treats text that starts like this as a formula, unless it has a leading apostrophe.
FORMULA = r"'*(\s*[-=+@]|[\t\r])"


def _pairs(text: str) -> set[tuple[str, ...]]:
    return {tuple(pair.split("/")) for pair in text.split()}


#: Pairs of `normalised` headings whose two columns share one set of ids, the nodes of a graph.
EDGE_HEADINGS = _pairs(
    "source/target source/destination source/dest src/dst src/dest src/tgt src/target from/to "
    "origin/destination u/v node1/node2 nodea/nodeb id1/id2 fromnode/tonode start/end "
    "sourcenode/targetnode follower/followee parent/child protein1/protein2 gene1/gene2"
)
AXIS_HEADINGS = _pairs("row/col row/column rows/cols rows/columns i/j user/item user/movie")
#: These pairs do not say which is the row axis, so the column order decides.
UNORDERED_HEADINGS = _pairs("user/item user/movie parent/child follower/followee")
VALUE_HEADINGS = {"value", "values", "val", "weight", "data", "count", "rating", "score", "amount"}
#: Headings of numeric columns that are not values to sum, such as ids and timestamps.
NO_VALUE_HEADING = re.compile(
    r"(?i:(^|[\W_])(id|index|key|type|class|label|category|at|ts|epoch|day|week|month|year"
    r"|created|updated|modified|when"
    r"|(date|unix)?time(stamp)?(_?[mnu]?s)?|date)$)|[a-z](I[Dd]|At|Time|Date)$"
)
#: Unix times from 1990 to 2040, in seconds. Milli-, micro- and nanoseconds are common too.
FIRST_TIME, LAST_TIME = 6.3e8, 2.2e9
#: Such as 20240131, perhaps with the time of day.
DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?")
#: The headings that we write. In a column whose heading ends in "_name", every id is a name.
OWN_HEADING = re.compile(r"(row|column|axis_\d+)(_name)?")
#: A partition key that is a valid index.
INDEX_KEY = re.compile(r"0|[1-9][0-9]{0,17}")
HOW_TO_CHOOSE = (
    "if each line is an entry, choose the ids and then any values with columns= (--columns), by "
    "heading or by position from 0"
)


class TableColumn(NamedTuple):
    #: None in a table without a header.
    heading: str | None
    #: The type of most sampled fields. A single fractional number turns "indices" into "numbers".
    kind: Literal["indices", "numbers", "names", "words", "nothing"]
    #: Whether the sampled numbers could all be timestamps, or the column is a partition key.
    is_unlike_values: bool = False

    @property
    def has_names(self) -> bool:
        """Return whether it holds names. "words" are names that cannot be mistyped numbers."""
        return self.kind in ("names", "words")


class Choice(NamedTuple):
    ids: list[int]
    value: int | None
    #: Whether the headings imply that the two axes share their ids. None if they leave it open.
    is_square: bool | None

    @property
    def used(self) -> list[int]:
        return self.ids if self.value is None else [*self.ids, self.value]


def could_be_times(numbers: Sequence[float]) -> bool:
    if not numbers:
        return False
    return all(DATE.fullmatch(f"{number:.16g}") for number in numbers) or any(
        FIRST_TIME * unit <= min(numbers) and max(numbers) <= LAST_TIME * unit
        for unit in (1, 1e3, 1e6, 1e9)
    )


def normalised(heading: str | None) -> str:
    """Normalise a heading, so that FromNodeId and from_node compare equal."""
    return re.sub(r"(?<=.)(ids?|idx|index|name)$", "", re.sub(r"[\W_]", "", heading or "").lower())


def is_own_names(heading: str | None) -> bool:
    found = OWN_HEADING.fullmatch(heading or "")
    return bool(found and found[2])


def known_ids(headings: Sequence[str | None]) -> list[int] | None:
    """Return the positions of the id columns, or None unless the headings identify them."""
    words = [*map(normalised, headings)]
    axes = tuple(f"axis{axis}" for axis in range(sum(word.startswith("axis") for word in words)))
    # Without a value heading, the k of i, j, k could be the value column.
    letters = tuple(takewhile(words.__contains__, "ijklmn")) if VALUE_HEADINGS & {*words} else ()
    for known in (
        axes,
        letters * (len(letters) > 2),
        *sorted(AXIS_HEADINGS),
        *sorted(EDGE_HEADINGS),
    ):
        if known and all(words.count(word) == 1 for word in known):
            positions = [*map(words.index, known)]
            return sorted(positions) if known in UNORDERED_HEADINGS else positions
    return None


def identifies_row_axis(headings: Sequence[str]) -> bool:
    """Return whether the id headings identify the row axis regardless of the column order."""
    words = {*map(normalised, headings)}
    return bool(known_ids(headings)) and not any(map(words.issuperset, UNORDERED_HEADINGS))


def position(wanted: str | int, headings: Sequence[str | None]) -> int | None:
    if isinstance(wanted, str):
        for alike in (str, str.casefold):
            found = [n for n, one in enumerate(headings) if one and alike(one) == alike(wanted)]
            if len(found) > 1:
                raise FormatError(f"several columns are headed {brief(wanted)}; give a position")
            if found:
                return found[0]
    is_position = re.fullmatch(r"[0-9]{1,9}", str(wanted)) and int(wanted) < len(headings)
    return int(wanted) if is_position else None


def _described(columns: Sequence[TableColumn]) -> str:
    if all(column.heading is None for column in columns):
        return f"{len(columns)} columns without a header"
    return f"the columns {listing((column.heading for column in columns), 8)}"


def could_be_dense(columns: Sequence[TableColumn]) -> FormatError:
    return FormatError(
        f"a table of {_described(columns)} could be a list of entries or a dense matrix; "
        f"{HOW_TO_CHOOSE}; if it is dense, read it with NumPy or pandas, and save that array"
    )


def _as_asked(
    columns: Sequence[TableColumn], wanted: Sequence[str | int]
) -> tuple[list[int], bool]:
    used = []
    for one in wanted:
        if (found := position(one, [column.heading for column in columns])) is None:
            raise NotFoundError(f"there is no column {brief(one)} among {_described(columns)}")
        used.append(found)
    if len(set(used)) < len(used):
        raise OptionError(f"columns lists one column twice: {listing(wanted)}")
    last = columns[used[-1]]
    if len(used) > 1 and normalised(last.heading) in VALUE_HEADINGS:
        return used, True
    if len(used) > 2:
        return used, last.kind != "words"
    return used, len(used) == 2 and last.kind == "numbers"


def _could_be_values(column: TableColumn) -> bool:
    if normalised(column.heading) in VALUE_HEADINGS:
        return not column.has_names
    is_other = column.is_unlike_values or NO_VALUE_HEADING.search(column.heading or "")
    return not (column.has_names or is_other)


def _by_default(columns: Sequence[TableColumn]) -> tuple[list[int], bool]:
    used = [n for n, column in enumerate(columns) if column.heading or column.kind != "nothing"]
    headed_values = [n for n in used if normalised(columns[n].heading) in VALUE_HEADINGS]
    # R and pandas write row numbers first, without a heading. A dense matrix has them too.
    is_long_form = headed_values or any(column.has_names for column in columns)
    if len(used) > 2 and columns[0][:2] == ("", "indices") and is_long_form:
        used = used[1:]
    if ids := known_ids([column.heading for column in columns]):
        rest = [n for n in used if n not in ids and (n or columns[n].heading)]
        if not rest:
            return ids, False
        is_likely = rest[0] > min(ids) and _could_be_values(columns[rest[0]])
        if len(rest) == 1 and (rest == headed_values or is_likely):
            return ids + rest, True
    elif len(used) == 3 and len(headed_values) == 1 and columns[used[0]].heading:
        return sorted(used, key=headed_values.count), True
    elif len(used) > 1 and not any(columns[n].has_names for n in used[1:]):
        has_corner = columns[used[0]].heading == ""
        if len(used) > 3 or has_corner or any(columns[n].kind == "numbers" for n in used[:2]):
            raise could_be_dense(columns)
    if not ids and (len(used) == 2 or (len(used) == 3 and _could_be_values(columns[used[2]]))):
        if headed_values and len(used) == 2:
            raise FormatError(f"{_described(columns)} give only one id; {HOW_TO_CHOOSE}")
        return used, len(used) == 3
    times = (
        ", since the last could be times" * columns[-1].is_unlike_values * (not columns[-1].heading)
    )
    raise FormatError(
        f"{_described(columns)} are not just two ids and a value{times}; {HOW_TO_CHOOSE}"
    )


def choose(columns: Sequence[TableColumn], wanted: Sequence[str | int] | None) -> Choice:
    used, has_value = _as_asked(columns, wanted) if wanted else _by_default(columns)
    ids = used[: len(used) - has_value]
    limits.check_rank(len(ids))
    words = tuple(normalised(columns[n].heading) for n in ids)
    orders = {words, words[::-1]}
    are_axes = len(ids) != 2 or orders & AXIS_HEADINGS or words == ("axis0", "axis1")
    is_square = True if orders & EDGE_HEADINGS else False if are_axes else None
    return Choice(ids, used[-1] if has_value else None, is_square)


def escape_formula(name: str) -> str:
    return "'" + name if re.match(FORMULA, name) else name


def unescape_formula(name: str) -> str:
    return name[1:] if name.startswith("'") and re.match(FORMULA, name) else name
