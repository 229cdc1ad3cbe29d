"""Generated data and small helpers for the tests."""

import io
import json
import os
import pickle
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from hydra import compose, initialize_config_module
from lightning.pytorch import Trainer
from omegaconf import OmegaConf
from PIL import Image

REPOSITORY = Path(__file__).parents[1]

LAYOUTS = {
    ("cifar10", "python"): (
        "cifar-10-batches-py",
        [f"data_batch_{n}" for n in range(1, 6)],
        "test_batch",
        "batches.meta",
    ),
    ("cifar10", "binary"): (
        "cifar-10-batches-bin",
        [f"data_batch_{n}.bin" for n in range(1, 6)],
        "test_batch.bin",
        "batches.meta.txt",
    ),
    ("cifar100", "python"): ("cifar-100-python", ["train"], "test", "meta"),
    ("cifar100", "binary"): ("cifar-100-binary", ["train.bin"], "test.bin", "fine_label_names.txt"),
}


def write_cifar(root, name="cifar10", version="python", train=100, test=23, seed=0, classes=None):
    folder_name, train_files, test_file, meta_file = LAYOUTS[name, version]
    folder = root / folder_name
    folder.mkdir(parents=True)
    count, key = (10, "label") if name == "cifar10" else (100, "fine_label")
    generator = np.random.default_rng(seed)
    images = generator.integers(0, 256, (train + test, 3, 32, 32), np.uint8)
    labels = generator.permutation(train) % count
    labels = np.concatenate([labels, generator.integers(0, count, test)])
    classes = classes or [f"class {label}" for label in range(count)]
    parts = [*np.array_split(np.arange(train), len(train_files)), np.arange(train, train + test)]
    for file, ids in zip([*train_files, test_file], parts, strict=True):
        rows = images[ids].reshape(-1, 3072)
        if version == "python":
            record = {"data": rows, f"{key}s": labels[ids].tolist(), "filenames": [f"{i}.png" for i in ids]}
            (folder / file).write_bytes(pickle.dumps(record, protocol=2))
        else:
            coarse = [labels[ids] // 5] if name == "cifar100" else []
            np.column_stack([*coarse, labels[ids], rows]).astype(np.uint8).tofile(folder / file)
    meta = pickle.dumps({f"{key}_names": classes}, 2) if version == "python" else "\n".join([*classes, "", ""]).encode()
    (folder / meta_file).write_bytes(meta)
    return SimpleNamespace(
        root=root,
        folder=folder,
        classes=classes,
        train=torch.from_numpy(images[:train]),
        train_labels=torch.from_numpy(labels[:train]),
        test=torch.from_numpy(images[train:]),
        test_labels=torch.from_numpy(labels[train:]),
    )


def archive_of(folder):
    contents = io.BytesIO()
    with tarfile.open(fileobj=contents, mode="w:gz", compresslevel=1) as tar:
        tar.add(folder, folder.name)
    return contents.getvalue()


def joined(batches):
    """Each column of the batches as one tensor."""
    return tuple(torch.cat(column) for column in zip(*batches, strict=True))


def by_id(loader):
    images, _, ids = joined(loader)
    return images[ids.argsort()]


def same(first, second):
    """Whether two runs of batches are equal bit for bit. Neither may be empty, which would prove nothing."""
    first, second = list(first), list(second)
    assert first
    assert second
    return len(first) == len(second) and all(
        torch.equal(a, b) for x, y in zip(first, second, strict=True) for a, b in zip(x, y, strict=True)
    )


def to_pillow(image):
    return Image.fromarray(np.ascontiguousarray(np.asarray(image).transpose(1, 2, 0)))


def from_pillow(image):
    return np.asarray(image).transpose(2, 0, 1)


def photo_like(height, width, seed=0):
    """3 x H x W with smooth areas, noise, and less than the full range."""
    generator = np.random.default_rng(seed)
    coarse = Image.fromarray(generator.integers(20, 230, (4, 4, 3), np.uint8)).resize((width, height))
    noisy = from_pillow(coarse) + generator.normal(0, 9, (3, height, width))
    return np.ascontiguousarray(noisy.clip(0, 255), np.uint8)


def quiet_trainer(**options):
    defaults = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(**{"enable_checkpointing": "callbacks" in options} | defaults | options)


def run_python(*arguments, cwd=None, check=True, **options):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=300, **options
    )
    assert not check or result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result


TRAIN = REPOSITORY / "train.py"
TINY = ("data=cifar10", "data.download=false", "data.batch_size=20", "model.width=2", "trainer.max_epochs=1")
TINY += ("strategy=cpu",)  # other devices would not give equal bits


def metrics_of(folder):
    return json.loads((folder / "metrics.json").read_text())


def weights_of(folder):
    return torch.load(folder / "checkpoints/last.ckpt", weights_only=True)["state_dict"]


def assert_same_weights(first, second):
    torch.testing.assert_close(weights_of(first), weights_of(second), atol=0, rtol=0)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_together(*commands, cwd):
    """Each command is (arguments of Python, more environment). Returns the exit statuses and all that they printed."""
    with tempfile.TemporaryFile("w+") as output:
        processes = [
            subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=cwd,
                env=os.environ | {name: str(value) for name, value in variables.items()},
                stdout=output,
                stderr=output,
            )
            for arguments, variables in commands
        ]
        try:
            statuses = [process.wait(240) for process in processes]
        finally:
            for process in processes:
                process.kill()
        output.seek(0)
        return statuses, output.read()


def torchrun(ranks):
    return (
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    )


def composed(*overrides):
    with initialize_config_module("stoker.conf", version_base="1.3"):
        return OmegaConf.to_container(compose("config", list(overrides)), resolve=True) | {"typed": []}


def write_photos(folder, counts, suffix=".jpg"):
    """A folder for each class, with that many images of different sizes."""
    for label, (name, count) in enumerate(counts.items()):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            seed = 100 * label + number
            to_pillow(photo_like(30 + seed % 23, 30 + seed % 37, seed)).save(
                folder / name / f"{label}_{number}{suffix}"
            )
    return folder


def assert_same_distribution(ours, theirs):
    """Kolmogorov-Smirnov, at a level of about 1 in 10,000."""
    ours, theirs = (np.sort(np.asarray(sample, float).round(5)) for sample in (ours, theirs))
    points = np.concatenate([ours, theirs])
    gap = np.abs(ours.searchsorted(points, "right") / len(ours) - theirs.searchsorted(points, "right") / len(theirs))
    assert gap.max() < 2.2 * (1 / len(ours) + 1 / len(theirs)) ** 0.5
