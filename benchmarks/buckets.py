"""Loading from an S3 server: `python benchmarks/buckets.py JPEG_FOLDER`.

It starts `minio` from PATH on loopback, where that shares the cores with the loaders. It times litdata and `webdataset`
if they are installed. No loader keeps any images between passes.
"""

import argparse
import asyncio
import io
import multiprocessing
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import datasets
import obstore
from PIL import Image

from harness import CORES, Row, jpegs_in, report
from imagenet import BATCH_SIZE, linked, stoker_loader, torchvision_transform
from shards import CLASSES, SHARDS, webdataset_loader, write_shards
from stoker import ImageDataModule, pack

SAMPLES, DELAY = 8192, 0.03
SERVER, PROMPT_RELAY, LATE_RELAY = 9410, 9411, 9412  # ports
KEY, SECRET = "dummy-key", "dummy-secret"


@contextmanager
def minio(folder: Path) -> Iterator[None]:
    (folder / "bucket").mkdir(parents=True)
    os.environ.update(AWS_ENDPOINT_URL=f"http://127.0.0.1:{SERVER}", AWS_ALLOW_HTTP="true", AWS_REGION="us-east-1")
    os.environ.update(AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET)
    variables = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{SERVER}", str(folder)]
    with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.DEVNULL) as server:
        try:
            time.sleep(3)
            yield
        finally:
            server.kill()


def relay(port: int, delay: float) -> None:
    """Pass each request on to the server after `delay` seconds."""

    async def pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, pause: float) -> None:
        with suppress(ConnectionError):
            while data := await reader.read(2**20):
                await asyncio.sleep(pause)
                writer.write(data)
                await writer.drain()
        writer.close()

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        replies, requests = await asyncio.open_connection("127.0.0.1", SERVER, limit=2**20)
        await asyncio.gather(pipe(reader, requests, delay), pipe(replies, writer, 0))

    async def serve() -> None:
        await (await asyncio.start_server(connect, "127.0.0.1", port, backlog=1024)).serve_forever()

    asyncio.run(serve())


def upload(client: Any, root: Path, *names: str) -> None:
    for path in (path for name in names for path in (root / name).rglob("*") if path.is_file()):
        client.put(path.relative_to(root).as_posix(), path)


def write_litdata(folder: Path, files: list[Path]) -> None:
    from litdata.streaming import Cache

    writer = Cache(str(folder), chunk_bytes="64MB")
    for number in range(SAMPLES):
        writer[number] = files[number % len(files)].read_bytes(), number % CLASSES
    writer.done()
    writer.merge()


def _decoded(transform: Any, sample: tuple[bytes, int]) -> tuple:
    return transform(Image.open(io.BytesIO(sample[0])).convert("RGB")), sample[1]


def _allow_http(_worker: int) -> None:
    """litdata has no option for a server without TLS."""
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True


class Litdata:
    def __init__(self, cache: Path) -> None:
        import litdata

        self.before_pass = partial(_empty, cache)
        transform = partial(_decoded, torchvision_transform(224, True, "uint8"))
        dataset = litdata.StreamingDataset("s3://bucket/litdata", str(cache), shuffle=True, transform=transform)
        # litdata uses obstore too, which hangs in a process forked from one that has used it.
        workers = {"num_workers": CORES, "multiprocessing_context": "spawn", "persistent_workers": True}
        self.loader = litdata.StreamingDataLoader(dataset, batch_size=BATCH_SIZE, worker_init_fn=_allow_http, **workers)

    def __iter__(self) -> Iterator:
        return iter(self.loader)


def _empty(cache: Path) -> None:
    for chunk in cache.rglob("*.bin"):
        chunk.unlink()


def ours(name: str, shuffle: bool | str, port: int = SERVER, **options: Any) -> Any:
    options |= {"shuffle": shuffle, "storage_options": {"endpoint_url": f"http://127.0.0.1:{port}"}}
    return stoker_loader(f"s3://bucket/{name}", 224, True, "uint8", **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder with JPEGs")
    files = jpegs_in(parser.parse_args().photos)
    datasets.disable_progress_bars()
    spawning = multiprocessing.get_context("spawn")
    with TemporaryDirectory() as name, minio(Path(name) / "server"):
        root, client = Path(name), obstore.store.S3Store("bucket")
        os.environ["STOKER_CACHE"] = str(root / "cache")
        write_shards(root, files, SAMPLES)
        pack(ImageDataModule(linked(root / "folders", files, SAMPLES)), "s3://bucket/pack")
        with suppress(ImportError):
            write_litdata(root / "litdata", files)
        upload(client, root, "tars", "parquet", "folders", "litdata")
        tars = [f"tars/train-{shard:05}.tar" for shard in range(SHARDS)]
        peers = {
            "litdata": [partial(Litdata, root / "chunks")],
            "webdataset": [partial(webdataset_loader, list(obstore.sign(client, "GET", tars, timedelta(hours=2))))],
        }
        jobs = {f"{name}, shuffle={way}": (name, way) for name in ("pack", "tars") for way in ("blocks", True)}
        rows = [Row(title, partial(ours, *job), peers if job[1] == "blocks" else {}) for title, job in jobs.items()]
        rows.append(Row("parquet, shuffle=blocks", partial(ours, "parquet", "blocks")))
        rows.append(Row("folders", partial(ours, "folders", True)))
        rows.append(Row("pack, from disk_cache", partial(ours, "pack", True, disk_cache=root / "kept")))
        report(rows)

        for port, delay in ((PROMPT_RELAY, 0), (LATE_RELAY, DELAY)):
            spawning.Process(target=relay, args=(port, delay), daemon=True).start()
        time.sleep(20)  # until they have imported this file
        for shuffle in ("blocks", True):
            shutil.rmtree(root / "cache/packs")
            started = time.perf_counter()
            next(iter(ours("pack", shuffle, LATE_RELAY)))
            print(f"\nThe first batch of a pack with shuffle={shuffle}: {time.perf_counter() - started:.1f} s")
        report(
            [
                Row(title, partial(ours, *job, LATE_RELAY), {"with no delay": [partial(ours, *job, PROMPT_RELAY)]})
                for title, job in jobs.items()
            ]
        )


if __name__ == "__main__":
    main()
