"""URLs, against servers that these tests start on loopback."""

import errno
import gzip
import http.server
import io
import pickle
import re
import shutil
import socket
import tarfile
import threading
import time
import traceback
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote, unquote

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from support import assert_same, random_csr, run_python

import binsparse as bsp
from binsparse.cli import main
from binsparse.runtime.limits import SIZES
from binsparse.storage import connection

fsspec = pytest.importorskip("fsspec")
# aiohttp and botocore leave sessions for the garbage collector to close.
pytestmark = pytest.mark.filterwarnings("ignore")

SECRET = "s3cr3t"
CHAINS = ["", "simplecache::"]


@pytest.fixture(autouse=True)
def no_delays(monkeypatch):
    monkeypatch.setattr(connection, "RETRY_SECONDS", (0,) * len(connection.RETRY_SECONDS))


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        server = self.server
        name, _, query = self.path.partition("?")
        path = server.folder / unquote(name).lstrip("/")
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        server.headers.append(self.headers)
        server.requests.append((self.command, name))
        fault = 403 if query != server.query else server.fault(self.command, name)
        if fault == "drop":
            return
        if isinstance(fault, int):
            self.reply(fault)
        elif isinstance(fault, tuple):
            self.reply(fault[0], fault[1], **fault[2])
        elif self.command == "PUT":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(body)
            self.reply(200)
        elif path.is_file():
            data = path.read_bytes()
            wanted = re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
            if wanted and server.honours_ranges:
                part = data[int(wanted[1]) : int(wanted[2]) + 1]
                span = f"bytes {wanted[1]}-{int(wanted[1]) + len(part) - 1}/{len(data)}"
                self.reply(206, part, cut=fault == "cut", **{"Content-Range": span})
            else:
                self.reply(200, data, cut=fault == "cut")
        elif not path.is_dir():
            self.reply(server.missing)
        elif isinstance(server.listing, int):
            self.reply(server.listing)
        elif not name.endswith("/"):
            self.reply(301, Location=f"{name}/?{query}".rstrip("?"))
        else:
            links = (server.listing.format(quote(entry.name), name) for entry in path.iterdir())
            self.reply(200, "".join(f'<a href="{link}">.</a>' for link in links).encode())

    do_HEAD = do_GET = do_PUT = answer  # noqa: N815

    def reply(self, status, data=b"", cut=False, **headers):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.server.sent.append(len(data))
            self.wfile.write(data[: len(data) // 2] if cut else data)

    def log_message(self, *arguments):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64
    honours_ranges, query, missing = True, "", 404
    #: The status for a folder, or the form of each link in its listing.
    listing = 404

    def fault(self, method, name):
        """A status, alone or with data and headers; "drop" for no answer; or "cut" for half."""

    def handle_error(self, request, address):
        pass  # A client that wants only the headers hangs up.

    def signed(self, name, chain=""):
        self.query = f"sig={SECRET}"
        return f"{chain}http://me:{SECRET}@127.0.0.1:{self.server_port}/{name}?{self.query}"


def serve(folder):
    pytest.importorskip("aiohttp")
    with Server(("127.0.0.1", 0), Handler) as server:
        server.folder, server.sent, server.requests, server.headers = folder, [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
    fsspec.get_filesystem_class("simplecache").clear_instance_cache()


@pytest.fixture
def web(tmp_path):
    yield from serve(tmp_path)


@pytest.fixture
def other(tmp_path):
    """A second server, of the same folder."""
    yield from serve(tmp_path)


@pytest.fixture(params=[".zarr", ".bspnpy"])
def folder(request):
    pytest.importorskip("zarr")
    return f"a{request.param}"


def assert_discreet(error):
    assert SECRET not in "".join(traceback.format_exception(error))
    while error:
        assert SECRET not in f"{error} {error!r}"
        error = error.__cause__ or error.__context__


@pytest.mark.parametrize("name", ["a.h5", "a.bsp.npz"])
def test_only_the_needed_ranges_are_fetched(web, name):
    bsp.save(name, A := random_csr(1000, 1000, 0.6))
    size, url = Path(name).stat().st_size, f"{web.url}/{name}"
    assert bsp.info(url).count == A.nnz
    assert 0 < sum(web.sent) < size / 50
    web.sent.clear()
    with bsp.open(url) as file:
        assert_same(file["/"][[900, 7]], A[[900, 7]])
    assert sum(web.sent) < size / 25
    assert_same(bsp.load(url), A)


@pytest.mark.parametrize("name", ["a.mtx.gz", "a.zarr", "a.bspnpy", "a.mat"])
def test_other_kinds_over_http(web, name):
    pytest.importorskip("zarr")
    bsp.save(name, random_csr())
    assert_same(bsp.load(f"{web.url}/{name}"), random_csr())


def test_a_file_url_is_decoded():
    A, path = random_csr(), Path("a b%41é.h5").resolve()
    bsp.save(path.as_uri(), A)
    assert list(Path().iterdir()) == [Path(path.name)]
    archive = Path(shutil.make_archive("all of it", "tar", base_dir=path.name)).resolve()
    for url in (path.as_uri(), path.as_uri().replace("://", "://localhost")):
        assert_same(bsp.load(url), A)
    assert_same(bsp.load(f"tar://{path.name}::{archive.as_uri()}"), A)


@pytest.mark.parametrize("chain", CHAINS)
def test_signed_and_cached_urls(web, path, chain):
    bsp.save(path, {"A": (A := random_csr()), "a/b #?": {"v": np.ones(2)}})
    url = web.signed(path, chain)
    loaded = bsp.load(url)
    assert_same(loaded["A"], A)
    assert loaded["a/b #?"]["v"].tolist() == [1, 1]
    with bsp.open(url) as file:
        assert SECRET not in f"{file!r} {file['A']!r} {bsp.info(url)!r}"
        lazy = pickle.loads(pickle.dumps(file["A"]))
    assert_same(lazy[3:9], A[3:9])


@pytest.mark.parametrize("chain", ["zip://a.h5::", "zip://a.h5::simplecache::"])
def test_an_archive_on_the_web(web, chain):
    bsp.save("a.h5", random_csr())
    shutil.make_archive("all", "zip", base_dir="a.h5")
    url = web.signed("all.zip", chain)
    with pytest.raises(PermissionError, match="HTTP 403") as caught:
        bsp.load(f"{url}-expired")
    assert caught.value.filename == f"{chain}{web.url}/all.zip"
    assert_discreet(caught.value)
    assert_same(bsp.load(url), random_csr())


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize(
    ("status", "number"),
    [(401, errno.EACCES), (403, errno.EACCES), (404, errno.ENOENT), (500, errno.EIO)],
)
def test_a_status_is_reported_without_secrets(web, path, chain, status, number):
    web.fault = lambda *request: status
    with pytest.raises(OSError, match="No such" if status == 404 else f"HTTP {status}") as caught:
        bsp.load(web.signed(path, chain))
    assert caught.value.errno == number
    assert caught.value.filename.startswith(f"{chain}{web.url}/{path}")
    assert_discreet(caught.value)


@pytest.mark.parametrize("chain", CHAINS)
def test_a_refusal_at_any_step_is_reported(web, path, chain):
    bsp.save(path, A := random_csr(100, 100, 0.7))
    url = web.signed(path, chain)
    assert_same(bsp.load(url), A)
    refused = 0
    for allowed in range(len(web.requests)):
        fsspec.get_filesystem_class("simplecache").clear_instance_cache()
        web.requests.clear()
        web.fault = lambda *request, allowed=allowed: 403 if len(web.requests) > allowed else None
        try:
            assert_same(bsp.load(url), A)
        except PermissionError as error:
            refused += "HTTP 403" in str(error)
            assert_discreet(error)
    assert refused > 2


@pytest.mark.parametrize("chain", CHAINS)
def test_a_refused_array_is_not_taken_for_missing(web, folder, chain):
    bsp.save(folder, random_csr())
    web.fault = lambda method, name: 403 if name.endswith(("values.npy", "values/c/0")) else None
    with pytest.raises(PermissionError, match=r"HTTP 403.*values") as caught:
        bsp.load(web.signed(folder, chain), check=False)
    assert_discreet(caught.value)


def test_a_server_that_refuses_what_is_missing(web, folder):
    bsp.save(folder, {"A": random_csr()})
    web.missing = web.listing = 403
    assert_same(bsp.load(f"{web.url}/{folder}")["A"], random_csr())


def test_a_server_that_is_down_is_not_a_missing_file(web):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionRefusedError) as caught:
            bsp.load(f"http://127.0.0.1:{unheard.getsockname()[1]}/a.h5?sig={SECRET}")
    assert_discreet(caught.value)


@pytest.mark.parametrize("fault", [503, 429, "drop", "cut"])
def test_a_passing_fault_is_tried_again(web, path, fault):
    bsp.save(path, A := random_csr(100, 100, 0.7))
    web.fault = lambda *request: fault if web.requests.count(request) % 3 else None
    assert_same(bsp.load(f"{web.url}/{path}", threads=1), A)


@pytest.mark.parametrize(("status", "tries"), [(503, 4), (403, 1)])
def test_tries_are_few(web, status, tries):
    bsp.save("a.h5", random_csr())
    web.fault = lambda method, name: status if method == "GET" else None
    with pytest.raises(OSError, match=f"HTTP {status}"):
        bsp.load(f"{web.url}/a.h5")
    assert web.requests.count(("GET", "/a.h5")) == tries


def test_saving_to_a_web_server(web, path):
    web.fault = lambda method, name: 403 if method == "PUT" else None
    with pytest.raises(PermissionError, match="HTTP 403") as caught:
        bsp.save(web.signed(path), random_csr())
    assert_discreet(caught.value)
    web.requests.clear()
    web.fault = lambda *request: 503 if web.requests.count(request) == 1 else None
    bsp.save(web.signed(path), random_csr())
    assert_same(bsp.load(path), random_csr())
    # What cannot be read is not known to be absent.
    web.fault = lambda method, name: None if method == "PUT" else 403
    with pytest.raises(PermissionError, match="HTTP 403"):
        bsp.save(web.signed(path), np.ones(2), group="b")
    assert_same(bsp.load(path), random_csr())


def test_a_server_that_ignores_ranges_sends_the_file_once(web, path):
    bsp.save(path, A := random_csr(300, 300, 0.6))
    web.honours_ranges = False
    assert_same(bsp.load(f"{web.url}/{path}"), A)
    size = sum(file.stat().st_size for file in Path().rglob("*") if file.is_file())
    assert 0.99 * size <= sum(web.sent) < 1.2 * size  # A whole load needs no table of checksums.


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("link", ["{0}", "{1}{0}", "./{0}?x=1"])
def test_members_come_from_a_listing(web, folder, link, chain):
    bsp.save(folder, A := random_csr(), group="x y")
    bsp.save(folder, A, group="deep/er")
    web.listing = link
    loaded = bsp.load(web.signed(folder, chain))
    assert list(loaded) == ["deep", "x y"]
    assert_same(loaded["deep"]["er"], A)


@pytest.mark.parametrize("listing", [404, 403, "../elsewhere"])
def test_a_group_that_cannot_be_listed_is_not_empty(web, folder, listing):
    bsp.save(folder, A := random_csr(), group="x")
    web.listing, url = listing, web.signed(folder)
    with pytest.raises(OSError, match=r"does not list.*group=") as caught, bsp.open(url) as file:
        list(file)
    assert_discreet(caught.value)
    assert_same(bsp.load(url, group="x"), A)


def test_a_tensor_needs_no_listing(web, folder):
    bsp.save(folder, A := random_csr())
    url = f"{web.url}/{folder}"
    bsp.convert(url, "b.h5")
    assert_same(bsp.load("b.h5"), A)
    assert bsp.info(url).count == A.nnz
    assert bsp.validate(url) == []


def test_a_tensors_unlisted_neighbours_are_not_dropped_in_silence(web):
    bsp.save("a.bspnpy", random_csr())
    bsp.save("a.bspnpy", np.ones(2), group="b")
    with pytest.warns(UserWarning, match="only its tensor"), bsp.open(web.signed("a.bspnpy")) as f:
        list(f)


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_zarr_shards_and_consolidated_metadata(web, honours_ranges):
    zarr = pytest.importorskip("zarr")
    values = np.arange(40_000.0)
    zarr.open_group("a.zarr").create_array("v", data=values, chunks=(1000,), shards=(20_000,))
    zarr.consolidate_metadata("a.zarr")
    web.honours_ranges = honours_ranges
    with bsp.open(web.signed("a.zarr")) as file:
        assert list(file) == ["v"]
        assert_same(file["v"][19_500:21_000], values[19_500:21_000])


@pytest.mark.parametrize("compression", ["gzip", None])
def test_neighbouring_chunks_share_a_request(web, compression):
    A = random_csr(1000, 1000, 0.5)
    A.data = np.random.default_rng(0).random(A.nnz)
    bsp.save("plain.h5", A)
    with h5py.File("plain.h5") as plain, h5py.File("a.h5", "w") as file:
        file.attrs.update(plain.attrs)
        for name, array in plain.items():
            chunks = (min(2048, array.size),)
            file.create_dataset(name, data=array, chunks=chunks, compression=compression)
    size = Path("a.h5").stat().st_size
    assert_same(bsp.load(f"{web.url}/a.h5"), A)
    assert len(web.requests) <= 50
    assert sum(web.sent) < 1.2 * size
    web.sent.clear()
    with bsp.open(f"{web.url}/a.h5") as file:
        assert_same(file["/"][[900, 7]], A[[900, 7]])
    assert sum(web.sent) < size / 10


class SlowToRead(io.BytesIO):
    def read(self, size=-1):
        time.sleep(0.0002)  # Lets another thread seek in between.
        return super().read(size)


def test_threads_take_turns_in_an_archive(monkeypatch):
    monkeypatch.setattr(SIZES, "read_bytes", 20_000)
    bsp.save("a.h5", A := random_csr(400, 400, 0.6))
    with tarfile.open(fileobj=(archive := SlowToRead()), mode="w") as tar:
        tar.add("a.h5")
    archive.seek(0)
    assert_same(bsp.load("tar://a.h5", threads=8, storage_options={"fo": archive}), A)


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_members_of_an_archive(web, path, kind):
    bsp.save(path, A := random_csr(), group="x")
    shutil.make_archive("all", kind, base_dir=path)
    for archive in (f"all.{kind}", web.signed(f"all.{kind}")):
        assert_same(bsp.load(f"{kind}://{path}::{archive}")["x"], A)


def test_local_files_need_no_remote_package():
    script = """
import sys, numpy, binsparse
binsparse.save("a.h5", numpy.ones(2)); binsparse.load("a.h5")
print({"fsspec", "aiohttp", "zarr"} & set(sys.modules))
"""
    assert run_python(script).stdout == "set()\n"


@pytest.fixture(scope="module")
def s3():
    s3fs, moto = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = {"key": "test", "secret": "test", "client_kwargs": {"region_name": "eu-west-1"}}
    options["endpoint_url"] = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    s3fs.S3FileSystem(**options).mkdir("bucket")
    yield {"storage_options": options}
    server.stop()


def test_s3(s3, path):
    A, url = random_csr(), f"s3://bucket/{path}"
    bsp.save(url, A, **s3)
    assert_same(bsp.load(url, **s3), A)
    with bsp.open(url, **s3) as file:
        lazy = pickle.loads(pickle.dumps(file["/"]))
    assert_same(lazy[3:9], A[3:9])
    if path.endswith((".zarr", ".bspnpy")):
        with pytest.raises(FileExistsError, match="remote folder"):
            bsp.save(url, A, **s3)
        bsp.save(url := f"s3://bucket/group-{path}", A, group="x", **s3)
        assert_same(bsp.load(url, **s3)["x"], A)
        return
    with pytest.raises(bsp.ConversionError):
        bsp.save(url, {"bad": print}, **s3)
    bsp.save(url, np.ones(2), group="b", **s3)
    assert_same(bsp.load(url, **s3), A)
    assert bsp.load(url, group="b", **s3).tolist() == [1, 1]
    with pytest.raises(OSError, match="Replaced"):
        lazy[3:9]


@pytest.mark.parametrize(
    "command", ["info {}", "ls {}", "check {}", "spy {}", "diff {} a.h5", "convert {} all/"]
)
def test_the_command_prints_no_signature(web, command):
    bsp.save("a.h5", random_csr())
    result = CliRunner().invoke(main, command.format(web.signed("a.h5")))
    assert (result.exit_code, SECRET in result.output) == (0, False), result.output
    assert not list(Path().rglob(f"*{SECRET}*"))


def redirect(server, status, location):
    server.fault = lambda method, name: (status, b"", {"Location": location})


@pytest.mark.parametrize("status", [301, 307, 308])
def test_an_upload_follows_a_redirection(web, other, status):
    redirect(web, status, f"{other.url}/moved.h5")
    bsp.save(f"{web.url}/a.h5", random_csr())
    assert_same(bsp.load("moved.h5"), random_csr())


@pytest.mark.parametrize("status", [302, 303])
def test_an_upload_that_is_sent_to_a_login_page_fails(web, other, status):
    redirect(web, status, f"{other.url}/login?token={SECRET}")
    with pytest.raises(OSError, match=f"HTTP {status} redirects .*nothing was saved") as caught:
        bsp.save(f"{web.url}/a.h5", random_csr())
    assert_discreet(caught.value)
    assert not other.requests


def test_a_redirection_without_an_end_or_a_target_fails(web):
    redirect(web, 307, "/a.h5")
    with pytest.raises(OSError, match="nothing was saved"):
        bsp.save(f"{web.url}/a.h5", random_csr())
    web.fault = lambda *request: 301
    for call in (bsp.load, lambda url: bsp.save(url, random_csr())):
        with pytest.raises(OSError, match=r"HTTP 301.*no Location"):
            call(f"{web.url}/a.h5")


def test_an_addition_is_conditional_on_the_version_that_was_read(web):
    bsp.save("a.h5", random_csr())
    data = Path("a.h5").read_bytes()
    web.fault = lambda method, name: 412 if method == "PUT" else (200, data, {"ETag": '"v1"'})
    with pytest.raises(OSError, match="HTTP 412") as caught:
        bsp.save(f"{web.url}/a.h5", np.ones(2), group="b")
    assert (caught.value.errno, web.headers[-1]["If-Match"]) == (errno.EBUSY, '"v1"')


@pytest.mark.parametrize("chain", CHAINS)
def test_a_query_keeps_its_spelling(web, other, chain):
    bsp.save("a é.h5", random_csr())
    other.query = "type=application%2fx-hdf5&name=UTF-8%27%27a&keys=[1|2]%7E"
    redirect(web, 302, f"{other.url}/a %C3%A9.h5?{other.query}")
    for url in (f"{other.url}/a é.h5?{other.query}", f"{web.url}/a.h5"):
        assert_same(bsp.load(chain + url), random_csr())


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("in_the_client", [False, True])
def test_headers_stay_with_their_server(web, other, chain, in_the_client):
    options = {"headers": {"X-Api-Key": SECRET}}
    options = {"client_kwargs": options} if in_the_client else options
    options = {"storage_options": {"http": options} if chain else options}
    redirect(web, 307, f"{other.url}/a.h5")
    bsp.save(f"{chain}{web.url}/a.h5", random_csr(), **options)
    assert_same(bsp.load(f"{chain}{web.url}/a.h5", **options), random_csr())
    assert {headers["X-Api-Key"] for headers in web.headers} == {SECRET}
    assert {headers["X-Api-Key"] for headers in other.headers} == {None}


def test_an_upload_through_a_users_own_client_keeps_its_headers_too(web, other):
    async def get_client(**options):
        return pytest.importorskip("aiohttp").ClientSession(**options)

    redirect(web, 307, f"{other.url}/a.h5")
    options = {"headers": {"X-Api-Key": SECRET}, "get_client": get_client}
    bsp.save(f"{web.url}/a.h5", random_csr(), storage_options=options)
    assert [headers["X-Api-Key"] for headers in (*web.headers, *other.headers)] == [SECRET, None]


def test_the_proxy_of_the_environment_is_used(web, other, monkeypatch):
    bsp.save("a.h5", random_csr())
    other.fault = lambda *request: (200, Path("a.h5").read_bytes(), {})
    monkeypatch.setenv("http_proxy", other.url)
    monkeypatch.setenv("no_proxy", "")
    assert_same(bsp.load(f"{web.url}/a.h5"), random_csr())
    assert (web.requests, other.requests[0]) == ([], ("HEAD", f"{web.url}/a.h5"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert_same(bsp.load(f"{web.url}/a.h5"), random_csr())
    assert web.requests


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed_within_reason(web, monkeypatch, as_date):
    def refuse(seconds):
        value = formatdate(time.time() + seconds, usegmt=True) if as_date else seconds
        web.fault = lambda *request: None if waits else (429, b"", {"Retry-After": value})

    bsp.save("a.h5", random_csr())
    waits = []
    monkeypatch.setattr(connection, "time", SimpleNamespace(time=time.time, sleep=waits.append))
    refuse(9000)
    with pytest.raises(OSError, match=r"HTTP 429.*asks to wait [89],\d+ seconds"):
        bsp.load(f"{web.url}/a.h5")
    refuse(100)
    assert_same(bsp.load(f"{web.url}/a.h5"), random_csr())
    assert waits == [pytest.approx(100, abs=30)]


def test_a_file_that_is_always_sent_compressed(web):
    bsp.save("a.h5", random_csr())
    data = gzip.compress(Path("a.h5").read_bytes())
    web.fault = lambda *request: (200, data, {"Content-Encoding": "gzip"})
    assert_same(bsp.load(f"{web.url}/a.h5"), random_csr())
    assert {headers["Accept-Encoding"] for headers in web.headers} == {"identity"}


@pytest.mark.parametrize(
    "headers", [{"Content-Range": "bytes 5-16388/99999"}, {"Content-Encoding": "gzip"}]
)
def test_another_range_than_was_asked_for_is_refused(web, headers):
    bsp.save("a.h5", random_csr(300, 300))
    web.fault = lambda method, name: (206, bytes(16384), headers) if method == "GET" else None
    with pytest.raises(OSError, match="The server sent"):
        bsp.load(f"{web.url}/a.h5")


def test_only_silence_times_out(web, monkeypatch):
    monkeypatch.setattr("binsparse.storage.http.SILENCE_SECONDS", 0.05)
    url, fresh = f"{web.url}/a.h5", {"skip_instance_cache": True}
    filesystem = connection.Connection(url, fresh).filesystem
    assert fsspec.asyn.sync(filesystem.loop, filesystem.set_session).timeout.total is None
    answer = threading.Event()
    web.fault = lambda *request: answer.wait()
    with pytest.raises(TimeoutError, match="Timed out waiting"):
        bsp.load(url, storage_options=fresh)
    answer.set()


def test_presigned_links(s3):
    options = s3["storage_options"]
    client = pytest.importorskip("s3fs").S3FileSystem(**options)
    bsp.save(client.url("bucket/a b+c.h5", client_method="put_object"), random_csr())
    assert_same(bsp.load("s3://bucket/a b+c.h5", **s3), random_csr())
    assert_same(bsp.load(client.url("bucket/a b+c.h5")), random_csr())


def test_a_shuffled_pass_over_urls(web, path):
    names = [f"gene{n}" for n in range(20)]
    bsp.save(path, A := random_csr(), labels=(None, names))
    X, seen = bsp.concat([f"{web.url}/{path}", path]), []
    assert X.labels[1].tolist() == names
    for rows, block in X.batches(16, shuffle=True):
        assert_same(block, A[rows % 30])
        seen += rows.tolist()
    assert sorted(seen) == [*range(60)]
