"""A program that was written against a release keeps working. Only ever add to the pinned list."""

import dataclasses
import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from support import assert_same, random_case, random_csr, rngs

import binsparse as bsp
from binsparse.cli import main

PINNED = Path(__file__).with_name("interface.txt")
PROTOCOLS = re.compile(r"__(array|contains|(get|set|del)item|enter|exit|iter|len|r?matmul)__")


def parameters(owner, function):
    """Their names, places and defaults. Annotations may change."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if parameter.kind >= parameter.KEYWORD_ONLY else f"at {place}"
        default = "required" if parameter.default is parameter.empty else repr(parameter.default)
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            default = "any number"
        if parameter.name != "self":
            yield f"{owner}({parameter.name}): {where}, {default}"


def members(owner, instance):
    kind = type(instance)
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    for name in sorted({*dir(instance), *(field.name for field in fields)}):
        if not name.startswith("_") or PROTOCOLS.fullmatch(name):
            yield f"{owner}.{name}"
            if callable(getattr(kind, name, None)) and not name.startswith("_"):
                yield from parameters(f"{owner}.{name}", getattr(instance, name))


def interface():
    for name in dir(bsp):
        yield name
        value = getattr(bsp, name)
        if isinstance(value, type) and issubclass(value, Exception):
            yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-1])
        elif callable(value) and name not in ("File", "Info", "LazyTensor", "Writer"):
            yield from parameters(name, value)
    values = bsp.Element([1.0])
    levels = [values, bsp.Dense(values, 1), bsp.SparseList(values, 1, [0])]
    levels.append(bsp.SparseCOO(values, (1, 1), [[0], [0]]))
    with bsp.writer("a.h5", shape=(None, 1), dtype="f8", group="g/x") as writer:
        found = [writer, bsp.Tensor(levels[1]), *levels]
    info = bsp.info("a.h5", group="g/x")
    with bsp.open("a.h5") as file:
        for instance in (*found, info, info.arrays["values"], file, file["g"], file["g/x"]):
            yield from members(type(instance).__name__, instance)
    for name, command in {"": main, **main.commands}.items():
        for parameter in command.params:
            takes = "a flag" if getattr(parameter, "is_flag", False) else f"takes {parameter.nargs}"
            for flag in (*parameter.opts, *parameter.secondary_opts):
                yield f"binsparse {name} {flag}: {takes}{', required' * parameter.required}"


def test_everything_that_was_released_is_still_there():
    today, pinned = set(interface()), set(PINNED.read_text().splitlines())
    assert sorted(pinned - today) == []
    assert sorted(today - pinned) == [], "new public names are promises: pin them on purpose"


@given(rng=rngs)
def test_a_tensor_pickles(rng):
    case = random_case(rng)
    labels = [list(map(str, range(size))) for size in case.dense.shape]
    tensor = bsp.Tensor.from_array(case.tensor(), labels=labels)
    tensor.attrs["by"] = "me"
    copy = pickle.loads(pickle.dumps(tensor))
    assert_same(copy, case.dense)
    assert (copy.descriptor, copy.attrs) == (tensor.descriptor, {"by": "me"})
    assert [names.tolist() for names in copy.labels] == labels


@pytest.mark.parametrize(
    "options", [{}, {"structure": "symmetric"}, {"iso": True, "format": "DCSC"}]
)
def test_nnz_is_that_of_scipy(options):
    A = (random_csr(9, 9) + random_csr(9, 9).T).sign()
    bsp.save("a.h5", A, labels=(None, list("abcdefghi")), **options)
    bsp.save("b.h5", A[:, :4], labels=(None, list("abcd")))
    with bsp.open("a.h5") as file:
        assert bsp.load("a.h5", to="tensor").nnz == file["/"].nnz == file["/"].T.nnz == A.nnz
    assert bsp.concat(["a.h5", "b.h5"], join="inner").nnz == 2 * A[:, :4].nnz
    assert bsp.concat([np.eye(2)] * 2).nnz == 8
