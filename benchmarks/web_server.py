"""Serves the working folder on loopback, and answers late: python web_server.py SECONDS"""

import http.server
import os
import re
import sys
import time


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        time.sleep(float(sys.argv[1]))
        with open(os.path.basename(self.path), "rb") as file:
            size = os.fstat(file.fileno()).st_size
            wanted = re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
            first, last = (
                (int(wanted[1]), min(int(wanted[2]), size - 1)) if wanted else (0, size - 1)
            )
            self.send_response(206 if wanted else 200)
            self.send_header("Content-Length", last + 1 - first)
            if wanted:
                self.send_header("Content-Range", f"bytes {first}-{last}/{size}")
            self.end_headers()
            if self.command == "GET":
                self.connection.sendfile(file, first, last + 1 - first)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *arguments):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64


if __name__ == "__main__":
    with Server(("127.0.0.1", 0), Handler) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
