"""Whatever happens to a save, the target is the old file or the new one, whole."""

import bz2
import contextlib
import errno
import glob
import gzip
import io
import lzma
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import IS_LONG_RUN, assert_same, needs_linux, needs_posix, random_csr, run_python

import binsparse as bsp
from binsparse.storage import staging

OLD, NEW = np.zeros(3000), np.ones(3000)

# Saves once for each call of ours that touches the disk, and dies by a signal at that call.
INTERRUPTED = """
import os, re, shutil, signal, sys, numpy, binsparse
from binsparse.storage import replacement
path, scenario, stop, can_swap = sys.argv[1:]
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
old, new = numpy.zeros(3000), numpy.ones(3000)
if can_swap == "False":
    replacement._exchange = lambda *paths: False
WATCHED = {"append", "close", "set_header", "_commit", "_sync", "_exchange", "_copy_file",
           "rename", "replace", "_check_target", "mkdir", "flock", "_clear", "remove", "rmdir"}

def save_until(limit):
    seen = 0
    def watch(frame, event, argument):
        nonlocal seen
        name = argument.__name__ if event == "c_return" else frame.f_code.co_name
        file = frame.f_code.co_filename
        # Python swallows a Ctrl-C that lands in a finalizer, such as those in file_bytes.py.
        if name in WATCHED and re.search("containers|storage.(?!file_bytes)", file):
            seen += event == "call" or event == "c_return" and argument.__module__ is not None
            if seen == limit:
                sys.setprofile(None)
                signal.raise_signal(getattr(signal, stop))
    sys.setprofile(watch)
    try:
        binsparse.save(path, new, group="new" if scenario == "group" else None)
    except KeyboardInterrupt:
        os._exit(1)
    os._exit(0)

outcomes = set()
for limit in range(1, 200):
    binsparse.save(path, {"old": old} if scenario == "group" else old)
    assert os.listdir() == [path], "a later save clears up after a killed one"
    if scenario == "new":
        (shutil.rmtree if os.path.isdir(path) else os.remove)(path)
    if not (child := os.fork()):
        save_until(limit)
    status = os.waitpid(child, 0)[1]
    assert stop == "SIGKILL" or set(os.listdir()) <= {path}, os.listdir()
    if can_swap == "False" and not os.path.exists(path):
        with binsparse.open(path, "a"):
            pass
    if os.path.exists(path):
        found = binsparse.load(path)
        if scenario == "group":
            assert (found["old"] == old).all()
            found = found.get("new", old)
        assert (found == old).all() or (found == new).all()
        outcomes.add(int(found[0]))
    else:
        assert scenario == "new"
        outcomes.add(0)
    if status == 0:
        assert outcomes == {0, 1} and limit > 5
        break
else:
    sys.exit("the save never finished")
"""


@needs_posix
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
@pytest.mark.parametrize("scenario", ["new", "replaced", "group"])
def test_a_signal_at_any_step(path, scenario, stop):
    # In a short run, HDF5 mostly stands for files and .bspnpy for folders.
    if path.endswith((".npz", ".zarr")) and scenario != "replaced" and not IS_LONG_RUN:
        pytest.skip("only in a long run")
    result = run_python(INTERRUPTED, path, scenario, stop, True)
    assert result.returncode == 0, result.stderr


@needs_posix
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_a_folder_is_put_back_where_the_system_cannot_swap_two(stop):
    result = run_python(INTERRUPTED, "a.bspnpy", "replaced", stop, False)
    assert result.returncode == 0, result.stderr


@needs_posix
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_a_signal_while_threads_compress(stop):
    bsp.save("a.h5", OLD)
    script = (
        "import numpy, binsparse; big = numpy.arange(10**7); save = binsparse.save\n"
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "print(flush=True)\n"
        "for _ in range(200): save('a.h5', big, compression='gzip', threads=2)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as child:
        child.stdout.readline()
        while not glob.glob(".*/new*") and child.poll() is None:
            time.sleep(0.001)
        time.sleep(0.02)
        while child.poll() is None:  # Python drops a Ctrl-C that lands in a finalizer.
            child.send_signal(getattr(signal, stop))
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(5)
        assert child.returncode == -getattr(signal, stop)
    assert bsp.load("a.h5").size in (OLD.size, 10**7)
    assert stop == "SIGKILL" or os.listdir() == ["a.h5"]


FULL = """
import errno, os, resource, signal, sys, numpy, binsparse
path = sys.argv[1]
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
noise = numpy.random.default_rng(0).random(100_000)
for limit in (0, 60, 2000, 30_000, 300_000):
    for options in ({}, {"compression": "gzip"}, {"group": "x"}):
        if (path, *options) in [("a.bspnpy", "compression"), ("a.mtx.gz", "group")]:
            continue
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        try:
            binsparse.save(path, noise, **options)
        except OSError as error:
            assert (error.errno, error.filename) == (errno.EFBIG, path), repr(error)
        else:
            sys.exit("it fitted")
        assert os.listdir() == [path] and not binsparse.load(path).any()
"""


@needs_posix
@pytest.mark.parametrize("name", ["a.h5", "a.bsp.npz", "a.bspnpy", "a.zarr", "a.mtx.gz"])
def test_no_room_left(name):
    pytest.importorskip("zarr" if "zarr" in name else "h5py")
    bsp.save(name, OLD)
    result = run_python(FULL, name)
    assert (result.returncode, result.stderr) == (0, "")


@needs_posix  # Windows replaces no file while it is being read.
def test_a_reader_sees_the_old_or_the_new(path):
    versions = [random_csr(seed=0), random_csr(seed=0) * 2, random_csr(seed=1)]
    bsp.save(path, versions[0])
    done = threading.Event()

    def keep_loading():
        while not done.is_set():
            loaded = bsp.load(path)
            assert any((loaded != version).nnz == 0 for version in versions)

    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(keep_loading) for _ in range(3)]
        try:
            for number in range(12):
                bsp.save(path, versions[number % 3])
                time.sleep(0.02 if "zarr" in path else 0)
        finally:
            done.set()
        for reader in readers:
            reader.result()


def test_threads_may_save_and_load_compressed_files_at_once(tiny_blocks):
    def save_and_load(number):
        A = random_csr(60, 50, 0.5, seed=number)
        bsp.save(f"{number}.h5", A, compression="gzip", threads=2)
        assert_same(bsp.load(f"{number}.h5", threads=2), A)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save_and_load, range(16)))


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_no_helper_starts_while_the_caller_holds_h5pys_lock(tiny_blocks, monkeypatch, compression):
    A, buffer, started = random_csr(60, 50, 0.5), io.BytesIO(), []
    options = {"compression": compression, "threads": 2}
    bsp.save(buffer, A, group="X", **options)

    def refuse(thread):
        started.append(thread)
        raise RuntimeError  # Had it started, the test would hang rather than fail.

    def use_every_way(_, group):
        assert_same(bsp.load(group, threads=2), A)
        bsp.save("saved.h5", A, **options)
        bsp.convert("saved.h5", "converted.h5", dtype="float32", **options)
        with bsp.writer("written.h5", shape=(None, 50), dtype=A.dtype, **options) as out:
            out.append(A)
        with bsp.open("handle.h5", "w", threads=2) as handle:
            handle["X"] = A
            assert_same(handle["X"][5:], A[5:])
        return True

    with h5py.File(buffer) as file:
        monkeypatch.setattr(threading.Thread, "start", refuse)
        assert file.visititems(use_every_way)
        assert not started
        assert use_every_way("X", file["X"])
        assert started
    for name in ("saved.h5", "converted.h5", "written.h5"):
        assert_same(bsp.load(name).astype(A.dtype), A)


def test_no_update_is_lost(path):
    script = (
        "import sys, numpy, binsparse\n"
        "for n in range(4): binsparse.save(sys.argv[1], numpy.ones(9), group=f'{sys.argv[2]}{n}')"
    )
    with ThreadPoolExecutor() as pool:
        for result in pool.map(lambda name: run_python(script, path, name), "abc"):
            assert result.returncode == 0, result.stderr
    assert len(bsp.load(path)) == 12
    assert os.listdir() == [path]


def test_a_second_writer_gets_a_clear_error(monkeypatch):
    monkeypatch.setattr(staging, "LOCK_WAIT_SECONDS", 0.05)
    with bsp.open("a.h5", "w") as file, ThreadPoolExecutor() as pool:
        file["x"] = 1
        with pytest.raises(OSError, match="Already open for writing"):
            bsp.save("a.h5", NEW)
        with pytest.raises(TimeoutError, match="Another program is writing"):
            pool.submit(bsp.save, "a.h5", NEW).result()
    bsp.save("b.h5", NEW)
    with pytest.raises(OSError, match="changed it meanwhile"), bsp.open("a.h5", "a"):
        os.replace("b.h5", "a.h5")
    assert_same(bsp.load("a.h5"), NEW)


def failing(number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.fixture
def no_locks(monkeypatch):
    monkeypatch.setattr("fcntl.flock", failing(errno.ENOLCK))
    monkeypatch.setattr(staging, "LOCK_WAIT_SECONDS", 20)


def save_groups_at_once():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: bsp.save("a.h5", NEW, group=str(n)), range(12)))
    assert (len(bsp.load("a.h5")), os.listdir()) == (12, ["a.h5"])


@needs_posix
@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EINVAL, errno.EPERM, 45, 524])
def test_a_file_system_without_locks(monkeypatch, number):
    monkeypatch.setattr("fcntl.flock", failing(number))
    save_groups_at_once()


KILLED_WITHOUT_LOCKS = """
import errno, fcntl, os, binsparse
def refuse(*arguments):
    raise OSError(errno.ENOLCK, "no locks")
fcntl.flock = refuse
with binsparse.open("a.h5", "w"):
    os._exit(0)
"""


def lock_of_a_killed_save():
    run_python(KILLED_WITHOUT_LOCKS, check=True)
    return Path(*glob.glob(".*.saving/lock"))


@needs_posix
def test_without_locks_a_stale_lock_is_named(no_locks, monkeypatch, caplog):
    lock = lock_of_a_killed_save().resolve()
    with monkeypatch.context() as patch:
        patch.setattr(staging, "SILENT_WAIT_SECONDS", 0)
        patch.setattr(staging, "LOCK_WAIT_SECONDS", 0.5)
        with pytest.raises(TimeoutError, match=re.escape(f"remove the stale lock {lock}")):
            bsp.save("a.h5", NEW)
    assert caplog.text.count(str(lock)) == 1
    lock.unlink()
    save_groups_at_once()


@needs_posix
def test_a_holder_whose_lock_was_removed_saves_nothing(no_locks):
    file = bsp.open("a.h5", "w")
    file["x"] = OLD
    Path(*glob.glob(".*.saving/lock")).unlink()
    with ThreadPoolExecutor() as pool:
        pool.submit(bsp.save, "a.h5", NEW).result()
    with pytest.raises(OSError, match="lock was removed"):
        file.close()
    assert_same(bsp.load("a.h5"), NEW)
    bsp.save("a.h5", OLD)


@needs_posix
@pytest.mark.parametrize("group", [None, "new"])
def test_a_file_that_another_program_writes_is_not_replaced(monkeypatch, group):
    bsp.save("a.h5", {"old": OLD})
    script = "import h5py\nwith h5py.File('a.h5', 'r+') as f: input('\\n'); f['late'] = [1]"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as child:
        child.stdout.readline()
        monkeypatch.setattr(staging, "WRITER_WAIT_SECONDS", 0)
        with pytest.raises(OSError, match=r"Open for writing elsewhere.*a\.h5"):
            bsp.save("a.h5", NEW, group=group)
        monkeypatch.setattr(staging, "WRITER_WAIT_SECONDS", 60)
        child.stdin.write(b"\n")
        child.stdin.flush()
        bsp.save("a.h5", NEW, group="waited")
    assert set(bsp.load("a.h5")) == {"old", "late", "waited"}


@needs_posix
@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_writer_that_comes_during_a_save_keeps_its_file(monkeypatch, mode):
    monkeypatch.setattr(staging, "WRITER_WAIT_SECONDS", 0)
    bsp.save("a.h5", {"old": OLD})
    ours = bsp.open("a.h5", mode)
    with h5py.File("a.h5", "r+") as theirs:
        with pytest.raises(OSError, match="Open for writing elsewhere"):
            ours.close()
        theirs["late"] = [1]
    assert (set(bsp.load("a.h5")), os.listdir()) == ({"old", "late"}, ["a.h5"])


@needs_posix
def test_readers_do_not_block_a_save():
    bsp.save("a.h5", OLD)
    with h5py.File("a.h5"), bsp.open("a.h5"):
        bsp.save("a.h5", NEW, group="new")
    assert_same(bsp.load("a.h5", group="new"), NEW)


@pytest.mark.parametrize("call", ["listdir", "rmdir", "unlink", "remove"])
def test_a_failure_to_clear_up_hides_no_interrupt_and_keeps_no_lock(monkeypatch, path, call):
    def interrupted():
        with bsp.open(path, "w") as file:
            file["x"] = OLD
            patch.setattr(os, call, failing(errno.ENOTEMPTY))
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupted()
    bsp.save(path, NEW)
    assert_same(bsp.load(path), NEW)
    assert os.listdir() == [path]


def test_a_file_system_without_modes(monkeypatch, path):
    bsp.save(path, OLD)
    monkeypatch.setattr(os, "chmod", failing(errno.EPERM))
    bsp.save(path, {"a": NEW})
    bsp.save(path, NEW, group="b")
    assert list(bsp.load(path)) == ["a", "b"]


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_file_object_that_compresses(suffix, module):
    with module.open(name := f"a.mtx.{suffix}", "wb") as file:
        bsp.save(file, A := random_csr())
    assert module.decompress(Path(name).read_bytes()).startswith(b"%%MatrixMarket")
    assert_same(bsp.load(name), A)
    with module.open(name) as file:
        assert_same(bsp.load(file), A)
    with module.open(name := f"a.h5.{suffix}", "wb") as file:
        bsp.save(file, A, group="x")
    with module.open(name) as file:
        assert_same(bsp.load(file)["x"], A)


@needs_posix
def test_permissions_and_links(path):
    mask = os.umask(0o022)
    try:
        bsp.save(path, OLD)
    finally:
        os.umask(mask)
    assert stat.S_IMODE(os.stat(path).st_mode) == (0o755 if os.path.isdir(path) else 0o644)
    os.chmod(path, 0o750)
    os.symlink(path, f"link-{path}")
    bsp.save(f"link-{path}", NEW)
    assert os.path.islink(f"link-{path}")
    assert stat.S_IMODE(os.stat(path).st_mode) == 0o750
    assert_same(bsp.load(path), NEW)


@pytest.mark.parametrize(
    "stem", ["-f", *(["x" * 240, "行列 é #%?"] if os.name == "posix" else ["行列"])]
)
def test_unusual_names(path, stem):
    for array in (OLD, NEW):
        bsp.save(Path(stem + path), array)
    assert_same(bsp.load(os.fsencode(stem + path)), NEW)


def test_a_last_byte_that_means_the_end_of_text_survives(path):
    """Windows cuts Ctrl-Z off a file that is opened for writing in text mode."""
    for array in (OLD, np.uint8([1, 26])):
        bsp.save(path, array)
    assert bsp.load(path).tolist() == [1, 26]


@pytest.mark.skipif(os.name != "nt", reason="only Windows refuses")
def test_a_file_that_is_held_open_gets_a_clear_error(monkeypatch):
    monkeypatch.setattr(staging, "WRITER_WAIT_SECONDS", 0)
    bsp.save("a.h5", OLD)
    with bsp.open("a.h5"), pytest.raises(OSError, match="reading elsewhere, so nothing was saved"):
        bsp.save("a.h5", NEW)
    assert_same(bsp.load("a.h5"), OLD)


def test_a_missing_folder_is_named(path):
    with pytest.raises(FileNotFoundError) as caught:
        bsp.save(f"nowhere/{path}", NEW)
    assert caught.value.filename == f"nowhere/{path}"


@needs_posix
def test_read_only_files_and_folders():
    script = """
import os, tempfile, numpy, binsparse
binsparse.save("warm-up.h5", numpy.ones(1)); binsparse.load("warm-up.h5")
if os.geteuid() == 0:  # Root may write anything.
    os.setgid(65534); os.setuid(65534)
with tempfile.TemporaryDirectory() as folder:
    path = folder + "/a.h5"
    binsparse.save(path, numpy.zeros(1))
    for locked, mode in ((path, 0o444), (folder, 0o555)):
        os.chmod(locked, mode)
        try:
            binsparse.save(path, numpy.ones(1))
        except PermissionError as error:
            assert error.filename == path
        assert binsparse.load(path) == 0 and os.listdir(folder) == ["a.h5"]
        os.chmod(locked, 0o755)
"""
    result = run_python(script)
    assert result.returncode == 0, result.stderr


def test_a_folder_that_is_not_ours_is_never_replaced(path):
    Path(path).mkdir()
    Path(path, "thesis.tex").write_text("years of work")
    with pytest.raises(OSError, match=r"not a Binsparse container|Is a directory"):
        bsp.save(path, NEW)
    assert os.listdir(path) == ["thesis.tex"]
    if path.endswith((".zarr", ".bspnpy")):
        bsp.save(f"ours-{path}", OLD)
        shutil.copytree(f"ours-{path}", path, dirs_exist_ok=True)
        with pytest.raises(FileExistsError):
            bsp.save(path, NEW)


def test_a_group_is_not_added_to_a_file_of_another_kind():
    for name in ("a.h5", "a.bsp.npz"):
        Path(name).write_text("notes")
        with pytest.raises(bsp.FormatError, match=f"^{name}"):
            bsp.save(name, NEW, group="x")
        assert Path(name).read_text() == "notes"


def test_a_file_can_be_converted_onto_itself(tiny_blocks, path):
    bsp.save(path, {"A": random_csr(), "n": 1})
    bsp.convert(path, path, format="COO")
    assert bsp.load(path)["A"].format == "coo"
    assert_same(bsp.load(path)["A"], random_csr())


def test_adding_a_group_does_not_make_someones_store_ours():
    zarr = pytest.importorskip("zarr")
    zarr.open_group("a.zarr", mode="w").create_array("theirs", data=OLD)
    bsp.save("a.zarr", NEW, group="ours")
    with pytest.raises(FileExistsError, match="not a Binsparse container"):
        bsp.save("a.zarr", NEW)


@pytest.mark.parametrize(
    "start", ["atexit.register(late)", "threading.Thread(target=late).start()"]
)
def test_saving_and_loading_after_the_main_thread_has_ended(start):
    script = f"""
import atexit, threading, numpy, scipy.sparse, h5py, binsparse as bsp
A = scipy.sparse.eye_array(1_200_000, format="csr")
def late():
    if threading.current_thread() is not threading.main_thread():
        threading.main_thread().join()
    for compression in (None, "gzip"):
        bsp.save("a.h5", A, compression=compression, threads=2)
        print(bsp.load("a.h5", threads=2).sum())
{start}
"""
    result = run_python(script)
    assert (result.stdout.split(), result.stderr) == (["1200000.0"] * 2, "")


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_process_that_can_start_no_thread(tiny_blocks, monkeypatch, compression):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    bsp.save("a.h5", A := random_csr(), compression=compression, threads=3)
    assert_same(bsp.load("a.h5", threads=3), A)


@needs_posix
def test_ctrl_c_leaves_no_compressing_thread_waiting():
    script = """
import os, random, signal, numpy, binsparse as bsp
from binsparse.containers.hdf5 import writing
from binsparse.runtime.limits import SIZES
SIZES.hdf5_chunk_items, SIZES.compress_bytes = 5, 40
bsp.save("a.h5", numpy.zeros(3), compression="gzip")
signal.signal(signal.SIGALRM, signal.default_int_handler)
encode, draw = writing.ChunkedSink._encode, random.Random(0)
def armed(sink, part):
    if part[0] == 100:
        signal.setitimer(signal.ITIMER_REAL, draw.uniform(1e-5, 2e-3))
    return encode(sink, part)
writing.ChunkedSink._encode = armed
for _ in range(60):
    try:
        bsp.save("a.h5", numpy.arange(50_000.0), compression="gzip", threads=6)
    except KeyboardInterrupt:
        pass
print(bsp.validate("a.h5"), os.listdir())
"""
    assert run_python(script).stdout == "[] ['a.h5']\n"


@needs_linux
@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
@pytest.mark.parametrize("number", [37, 524])
def test_hdf5_itself_on_a_file_system_without_locks(monkeypatch, number):
    source = f"#include <errno.h>\nint flock(int file, int how) {{ errno = {number}; return -1; }}"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", "flock.so"], input=source.encode(), check=True
    )
    monkeypatch.setenv("LD_PRELOAD", os.path.abspath("flock.so"))
    result = run_python(
        "import binsparse as bsp; bsp.save('a.h5', {'a': 1}); bsp.save('a.h5', 2, group='b')\n"
        "print(bsp.load('a.h5'))"
    )
    assert (result.stdout, result.stderr) == ("{'a': 1, 'b': 2}\n", "")
