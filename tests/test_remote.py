"""URLs, against servers that these tests start on loopback."""

import http.server
import pickle
import re
import threading
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, random_csr

import binsparse as bsp

pytest.importorskip("fsspec")
# aiohttp and botocore leave sessions for the garbage collector to close.
pytestmark = pytest.mark.filterwarnings("ignore")


class RangeHandler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = self.server.folder / self.path.lstrip("/").partition("?")[0]
        if not path.is_file():
            self.send_error(404)
            return b""
        data = path.read_bytes()
        wanted = self.server.honours_ranges and re.match(
            r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""
        )
        self.send_response(206 if wanted else 200)
        data = data[int(wanted[1]) : int(wanted[2]) + 1] if wanted else data
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return data

    def do_GET(self):
        data = self.do_HEAD()
        self.server.sent.append(len(data))
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def web(tmp_path):
    pytest.importorskip("aiohttp")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), RangeHandler) as server:
        server.folder, server.sent, server.honours_ranges = tmp_path, [], True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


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


def test_http_errors(web):
    with pytest.raises(FileNotFoundError) as caught:
        bsp.load(f"{web.url}/a.h5?signature=secret")
    assert caught.value.filename == f"{web.url}/a.h5"
    bsp.save("a.h5", random_csr(100, 100, 1))
    web.honours_ranges = False
    with pytest.raises(OSError, match="ignores range requests"):
        bsp.load(f"{web.url}/a.h5")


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
        return
    with pytest.raises(bsp.ConversionError):
        bsp.save(url, {"bad": print}, **s3)
    bsp.save(url, np.ones(2), group="b", **s3)
    assert_same(bsp.load(url, **s3), A)
    assert bsp.load(url, group="b", **s3).tolist() == [1, 1]
    with pytest.raises(OSError, match="Replaced"):
        lazy[3:9]
