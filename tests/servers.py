"""Servers on loopback: a small web server that misbehaves on demand, and MinIO."""

import os
import re
import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import requests
from obstore.store import S3Store

from support import free_port

KEY, SECRET = "dummy-key", "dummy-secret-4711"


class WebServer(ThreadingHTTPServer):
    """Serves a folder. `fault` takes a request's number and name, and gives a status, `cut`, `stall` or None."""

    request_queue_size = 256

    def __init__(self, folder, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.folder, self.fault, self.has_ranges, self.is_down = folder, lambda number, name: None, True, False
        self.requests, self.ranges, self.queries = [], Counter(), set()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def stop(self):
        self.is_down = True
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        path = server.folder / unquote(url.path).lstrip("/")
        server.requests.append(path.name)
        server.queries.add(url.query)
        fault = server.fault(len(server.requests), path.name)
        if server.is_down or fault == "stall":
            self.close_connection = True
            time.sleep(0 if server.is_down else 1)
            return
        if isinstance(fault, int) or not path.is_file():
            self.send_error(fault if isinstance(fault, int) else 404)
            return
        contents, wanted = path.read_bytes(), re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        self.send_response(206 if wanted and server.has_ranges else 200)
        if wanted and server.has_ranges:
            start, last = int(wanted[1]), min(int(wanted[2]), len(contents) - 1)
            self.send_header("Content-Range", f"bytes {start}-{last}/{len(contents)}")
            contents = contents[start : last + 1]
            server.ranges[path.suffix] += 1
        self.send_header("Content-Length", len(contents))
        self.send_header("ETag", f'"{path.stat().st_mtime_ns}"')
        self.end_headers()
        if self.command == "GET":
            self.close_connection = fault == "cut"
            self.wfile.write(contents[: len(contents) // 2] if fault == "cut" else contents)

    do_HEAD = do_GET


class Minio:
    """With one bucket, `s3://bucket`."""

    def __init__(self, folder):
        (folder / "bucket").mkdir()
        self._folder, self._address = folder, f"127.0.0.1:{free_port()}"
        self.endpoint = f"http://{self._address}"
        self.options = {"endpoint_url": self.endpoint, "key": KEY, "secret": SECRET}
        self.variables = {"AWS_ENDPOINT_URL": self.endpoint, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        keys = {"access_key_id": KEY, "secret_access_key": SECRET}
        self.store = S3Store("bucket", endpoint=self.endpoint, client_options={"allow_http": True}, **keys)
        self.start()

    def start(self):
        variables = {
            "MINIO_ROOT_USER": KEY,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        command = ["minio", "server", "--quiet", "--address", self._address, self._folder]
        self._process = subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.DEVNULL)
        for _ in range(600):
            with suppress(requests.ConnectionError):
                if requests.get(f"{self.endpoint}/minio/health/cluster", timeout=5).ok:
                    return
            time.sleep(0.05)
        raise TimeoutError("MinIO has not started")

    def stop(self):
        self._process.kill()
        self._process.wait()

    def upload(self, folder):
        """Returns its URL."""
        prefix = f"{folder.parent.name}/{folder.name}"
        for path in (path for path in folder.rglob("*") if path.is_file()):
            self.store.put(f"{prefix}/{path.relative_to(folder)}", path)
        return f"s3://bucket/{prefix}"

    def keys(self, prefix):
        return sorted(meta["path"].removeprefix(f"{prefix}/") for meta in self.store.list(prefix).collect())
