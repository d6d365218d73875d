"""Build the stub, and run Python over it with the given arguments."""

import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
rig = runpy.run_path(str(HERE / "__init__.py"))

if reason := rig["lack"]():
    sys.exit(reason)
with tempfile.TemporaryDirectory() as folder:
    stub = f"{folder}/runtime.so"
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Wl,-Bsymbolic"]
    subprocess.run(["g++", *flags, HERE / "runtime.cpp", "-o", stub], check=True)
    paths = filter(None, [HERE / "startup", HERE.parent, os.environ.get("PYTHONPATH")])
    changes = {rig["VARIABLE"]: stub, "PYTHONPATH": os.pathsep.join(map(str, paths))}
    sys.exit(subprocess.call([sys.executable, *sys.argv[1:]], env=os.environ | changes))
