"""Take each wait, device switch and choice of stream out of the source, and see a test fail.

python tests/gpu_rig -m gpu_rig.mutants tests/adapters/gpu/test_gpu_streams.py
"""

import ast
import copy
import gc
import importlib.util
import inspect
import os
import re
import signal
import sys
import textwrap
import types

import pytest

from binsparse.adapters import cupy, torch
from binsparse.adapters.gpu import channels, upload

WAIT_OR_SWITCH = re.compile(
    r"\.(synchronize|wait_event|follow_caller|current|_?(set|visit)_?device|cuda\.device)$",
    re.IGNORECASE,
)
NOTHING = "__import__('contextlib').nullcontext()"
SECONDS_BEFORE_A_HANG = 60


def functions(module):
    classes = [item for item in vars(module).values() if inspect.isclass(item)]
    for owner in (module, *classes):
        for item in filter(inspect.isfunction, vars(owner).values()):
            function = inspect.unwrap(item)
            if function.__code__.co_filename == module.__file__:
                yield function


def replacements(tree):
    """Each node to take out, what is left in its place, and the expression around it."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Call | ast.BoolOp):
            continue
        if isinstance(node, ast.Call) and WAIT_OR_SWITCH.search(ast.unparse(node.func)):
            yield node, NOTHING, node
        for operand in node.args if isinstance(node, ast.Call) else node.values:
            if re.fullmatch(r"([\w.]+\.)?stream", ast.unparse(operand)):
                yield operand, "None", node
        for keyword in getattr(node, "keywords", ()):
            if keyword.arg in ("pin_memory", "non_blocking"):
                yield keyword.value, "False", keyword


def mutants(function):
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    for node, text, around in replacements(tree):
        mutant = copy.deepcopy(tree, {id(node): ast.parse(text, mode="eval").body})
        # A class around it gives `super()` the cell that the original has.
        source = "class _:\n" + textwrap.indent(ast.unparse(mutant), " ")
        code = compile(source, "<mutant>", "exec")
        while code.co_name != function.__name__:
            code = next(item for item in code.co_consts if isinstance(item, types.CodeType))
        what = "it" if node is around else ast.unparse(node)
        yield f"{function.__qualname__}: {ast.unparse(around)}, without {what}", code


def fails_a_test(function, code, arguments):
    """In a fork, since a mutant leaves work queued on freed memory, and may crash."""
    sys.stdout.flush()
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return status == pytest.ExitCode.TESTS_FAILED or status in (
            -signal.SIGSEGV,
            -signal.SIGABRT,
        )
    status = pytest.ExitCode.INTERNAL_ERROR
    try:
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        signal.alarm(SECONDS_BEFORE_A_HANG)
        function.__code__ = code
        status = pytest.main(arguments)
    finally:
        os._exit(status)


def main():
    os.environ["OMP_NUM_THREADS"] = "1"  # torch's thread pool does not survive a fork.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    arguments = ["-qx", "--tb=no", "--assert=plain", "-p", "no:cacheprovider", *sys.argv[1:]]
    status = pytest.main(arguments)  # Here, so that every fork finds the imports done.
    gc.freeze()  # pytest's closing collections would otherwise take most of each fork's time.
    if status or fails_a_test(main, main.__code__, arguments):
        return "the tests fail as the source stands"
    modules = [
        channels,
        upload,
        cupy,
        *([torch] * bool(importlib.util.find_spec("torch"))),
    ]
    missed = 0
    for module in modules:
        chosen = ["-k", "torch"] if module is torch else []
        for function in functions(module):
            for label, code in mutants(function):
                caught = fails_a_test(function, code, [*chosen, *arguments])
                missed += not caught
                print("caught" if caught else "MISSED", label)
    return f"no test noticed {missed} of the changes" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
