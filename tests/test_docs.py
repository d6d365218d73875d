"""Every example in the README and the manual runs, or says why it cannot."""

import doctest
import os
import re
import shlex
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support import PROJECT, SHARED, needs_shared

import binsparse as bsp
from binsparse.cli import main

BLOCK = re.compile(r"(<!-- not run: .+ -->\n)?```(\w+)\n((?s:.*?))```")
#: What in an example needs which optional package. Without it, the rest of the page is skipped.
EXTRAS = {"import torch": "torch", "import dask": "dask", r"\.(csv|parquet)": "pyarrow"}
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_command(line, expected="..."):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert doctest.OutputChecker().check_output(expected, result.output, FLAGS), result.output


@pytest.mark.parametrize(
    "page", [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_examples(page, monkeypatch):
    run_blocks(page, monkeypatch)


@needs_shared
def test_the_atlas_page_on_real_files(monkeypatch):
    os.mkdir("samples")
    for name in ("a", "b"):
        shutil.copyfile(SHARED / "data/h5ad/pbmc68k_v0.5.h5ad", f"samples/{name}.h5ad")
    run_blocks(PROJECT / "docs/atlas.md", monkeypatch, first=1, Path=Path, bsp=bsp, np=np)
    assert set(bsp.concat(["atlas.bsp.h5"]).annotations[0]["source"]) == {"a", "b"}


def run_blocks(page, monkeypatch, first=0, **names):
    shutil.copytree(PROJECT / "docs/examples", "docs/examples")
    module = types.ModuleType("example")
    vars(module).update(names)
    monkeypatch.setitem(sys.modules, "example", module)
    for excuse, language, code in BLOCK.findall(page.read_text("utf-8"))[first:]:
        if excuse:
            continue
        for pattern, package in EXTRAS.items():
            if re.search(pattern, code):
                pytest.importorskip(package)
        if language == "python":
            exec(code, vars(module))
        elif language == "pycon":
            example = doctest.DocTestParser().get_doctest(code, vars(module), page.name, None, 0)
            results = doctest.DocTestRunner(optionflags=FLAGS).run(example, clear_globs=False)
            assert results.attempted > results.failed == 0
            vars(module).update(example.globs)
        elif language == "console":
            for step in code.split("$ binsparse ")[1:]:
                run_command(*step.split("\n", 1))
        elif language == "sh":
            for line in re.findall(r"bin/binsparse (.*)", code):
                run_command(line)
        else:
            assert language in ("c", "julia")
