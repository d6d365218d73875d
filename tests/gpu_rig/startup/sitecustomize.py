"""Python imports this as it starts, before anything can have imported CuPy."""

import os
import traceback

import gpu_rig

try:
    gpu_rig.install()
except Exception:  # Python would only print it, and go on without the stub.
    traceback.print_exc()
    os._exit(1)
