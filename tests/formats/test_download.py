import base64
import hashlib
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stoker import CIFARDataModule, StokerError
from stoker.stores import download
from support import archive_of

ARCHIVE = "cifar-10-python.tar.gz"


class Mirror(BaseHTTPRequestHandler):
    """Behaves as the server's `script` says, one entry for each request, and well after that."""

    def do_GET(self):
        server = self.server
        behaviour = server.script.pop(0) if server.script else "well"
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        server.secrets.add((self.headers.get("Authorization"), self.path.partition("?")[2]))
        if isinstance(behaviour, int) or start >= len(server.archive):
            return self.send_error(behaviour if isinstance(behaviour, int) else 416)
        start = 0 if behaviour in ("no ranges", "web page") else start
        body = b"<html>Sign in</html>" if behaviour == "web page" else server.archive[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:70_000] if behaviour == "break" else body)
        return None

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(cifar, monkeypatch):
    monkeypatch.setattr(download, "RETRY_PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.archive, server.script, server.starts = archive_of(cifar.folder), [], []
        server.secrets = set()
        server.url, server.md5 = f"http://127.0.0.1:{server.server_port}/", hashlib.md5(server.archive).hexdigest()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def fetch(root, mirror, mirrors=None):
    data = CIFARDataModule(root, mirrors=mirrors or [mirror.url], md5=mirror.md5)
    data.prepare_data()
    assert (root / ARCHIVE).read_bytes() == mirror.archive
    assert data.split_sizes == {"train": 100, "test": 23}


def test_a_missing_dataset_is_fetched_once_with_a_progress_bar(tmp_path, mirror, capsys):
    fetch(tmp_path / "new", mirror)
    fetch(tmp_path / "new", mirror)
    assert mirror.starts == [0]
    assert f"{ARCHIVE}: 100%" in capsys.readouterr().err


def test_broken_transfers_go_on_where_they_stopped(tmp_path, mirror):
    mirror.script = ["break", 503, "break", "break", "break"]
    fetch(tmp_path, mirror)
    assert mirror.starts[0] == 0
    assert mirror.starts == sorted(mirror.starts)
    assert mirror.starts[-1] > 200_000


@pytest.mark.parametrize("left", ["a part", "everything", "something else"])
@pytest.mark.parametrize("behaviour", ["well", "no ranges"])
def test_what_a_killed_download_left_is_used_or_replaced(tmp_path, mirror, left, behaviour):
    contents = {"a part": mirror.archive[:5000], "everything": mirror.archive, "something else": b"x" * 5000}[left]
    (tmp_path / f"{ARCHIVE}.part").write_bytes(contents)
    mirror.script = [behaviour]
    fetch(tmp_path, mirror)
    assert mirror.starts[0] == len(contents)


@pytest.mark.parametrize("script", [[404], ["web page"], [500, 500, 500]])
def test_the_next_mirror_is_tried(tmp_path, mirror, script):
    mirror.script = list(script)
    fetch(tmp_path, mirror, [mirror.url + "first", mirror.url + ARCHIVE])
    assert len(mirror.starts) == len(script) + 1


def test_a_web_page_never_becomes_the_archive(tmp_path, mirror):
    mirror.script = ["web page"]
    with pytest.raises(StokerError, match="wrong content"):
        fetch(tmp_path, mirror)
    assert not list(tmp_path.glob("cifar*"))
    fetch(tmp_path, mirror)


def test_offline_it_says_at_once_which_file_to_put_where(tmp_path, mirror, monkeypatch):
    monkeypatch.setattr(download.time, "sleep", lambda _: pytest.fail("it waited to try again"))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(StokerError, match=rf"(?s)no connection.*Put https.*{ARCHIVE} at {tmp_path / ARCHIVE}"):
            fetch(tmp_path, mirror, [f"http://127.0.0.1:{deaf.getsockname()[1]}"])


def test_with_download_off_nothing_is_asked_or_written(tmp_path, mirror):
    with pytest.raises(StokerError, match=rf"Put https.*{ARCHIVE} at {tmp_path / 'new' / ARCHIVE}"):
        CIFARDataModule(tmp_path / "new", download=False, mirrors=mirror.url).prepare_data()
    assert not mirror.starts
    assert not list(tmp_path.iterdir())


def test_processes_that_race_download_once(tmp_path, mirror):
    program = (
        "import sys, pathlib; from stoker.stores.download import download; print(flush=True); input();"
        "print(download(pathlib.Path(sys.argv[1]), [sys.argv[2]], sys.argv[3], '').stat().st_size)"
    )
    command = [sys.executable, "-c", program, tmp_path / ARCHIVE, mirror.url, mirror.md5]
    racers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.write(b"\n")
    assert [int(racer.communicate(timeout=60)[0]) for racer in racers] == [len(mirror.archive)] * 3
    assert mirror.starts == [0]


def test_a_mirror_that_sends_too_much_is_given_up(tmp_path, mirror, monkeypatch):
    monkeypatch.setattr(download, "MAX_BYTES", 100_000)
    with pytest.raises(StokerError, match="sends more than"):
        fetch(tmp_path, mirror)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) == 0


@pytest.mark.parametrize("given_in", ["command", "file"])
def test_a_password_reaches_the_mirror_and_nothing_else(stoker, tmp_path, mirror, capfd, given_in):
    url = mirror.url.replace("//", "//me:hunter2@") + "?token=hunter3"
    choice = ["data=cifar10", f"data.mirrors='{url}'"]
    if given_in == "file":
        (tmp_path / ".mine/data").mkdir(parents=True)
        (tmp_path / ".mine/data/private.yaml").write_text(f"defaults: [cifar10, _self_]\nmirrors: {url}\n")
        choice = ["data=private", "model=resnet9"]
    options = (f"data.md5='{mirror.md5}'", "data.root=new", "model.width=2", "trainer.max_epochs=1", "seed=0,1")
    mirror.script = [404, 503]
    with pytest.raises(SystemExit, match="HTTP 404") as stop:
        stoker("train", "-m", *(["--config-dir", tmp_path / ".mine"] if given_in == "file" else []), *choice, *options)
    assert mirror.secrets == {("Basic " + base64.b64encode(b"me:hunter2").decode(), "token=hunter3")}
    written = [path.read_bytes() for path in (tmp_path / "multirun").rglob("*") if path.is_file()]
    assert list(tmp_path.glob("multirun/*/*/1/metrics.json"))
    assert not any(b"hunter" in text for text in [*written, *map(str.encode, [*capfd.readouterr(), stop.value.code])])
