import numpy as np
import pytest
import torch
from torchvision.transforms.v2.functional import normalize

from stoker import CIFARDataModule
from stoker.transforms import Cutout, Normalize
from stoker.transforms.draws import Draws
from support import by_id, joined, write_cifar


def holes(cutout, count=4000, height=32, width=32):
    return cutout.apply(torch.ones(count, 3, height, width), Draws(np.arange(count, dtype=np.uint64), "test")) == 0


@pytest.mark.parametrize(
    ("name", "choice", "mean", "std"),
    [
        ("cifar10", "dataset", (0.49139968, 0.48215827, 0.44653124), (0.24703233, 0.24348505, 0.26158768)),
        ("cifar100", "dataset", (0.50707516, 0.48654887, 0.44091784), (0.26733429, 0.25643846, 0.27615047)),
        ("cifar10", "cifar10_legacy", (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
        ("cifar10", Normalize(0.5, (1, 2, 3)), (0.5, 0.5, 0.5), (1, 2, 3)),
    ],
)
def test_normalisation_equals_torchvisions(tmp_path, name, choice, mean, std):
    written = write_cifar(tmp_path, name)
    images, _ = joined(CIFARDataModule(tmp_path, name, normalize=choice).test_dataloader())
    torch.testing.assert_close(images, normalize(written.test / 255, mean, std), atol=1e-6, rtol=0)


@pytest.mark.parametrize(("length", "height", "width"), [(16, 32, 32), (7, 9, 14), (100, 5, 5)])
def test_cutout_gives_every_clipped_square_and_nothing_else(length, height, width):
    expected = set()
    for y, x in np.ndindex(height, width):
        hole = np.zeros((3, height, width), bool)
        hole[:, max(y - length // 2, 0) : y + length // 2, max(x - length // 2, 0) : x + length // 2] = True
        expected.add(hole.tobytes())
    assert {hole.tobytes() for hole in holes(Cutout(length), 14_000, height, width).numpy()} == expected


def test_cutout_defaults_to_half_the_side():
    areas = holes(Cutout())[:, 0].sum((1, 2))
    assert (areas.min(), areas.max()) == (64, 256)
    assert areas.float().mean().item() == pytest.approx(196, abs=3)
    assert holes(Cutout(), 50, 64, 100)[:, 0].sum((1, 2)).max() == 32 * 32


def test_cutout_probability():
    assert holes(Cutout(p=0.25)).flatten(1).any(1).float().mean().item() == pytest.approx(0.25, abs=0.03)
    assert not holes(Cutout(0)).any()


def test_cutout_follows_normalisation_and_changes_no_other_draw(cifar):
    plain, cut = (
        by_id(CIFARDataModule(cifar.root, aug=aug, with_ids=True).train_dataloader()) for aug in ([], [Cutout()])
    )
    assert (cut == 0).flatten(1).any(1).all()
    assert torch.equal(plain[cut != 0], cut[cut != 0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_are_the_rounded_float32_values(cifar, dtype):
    exact, half = (joined(CIFARDataModule(cifar.root, dtype=kind).train_dataloader())[0] for kind in ("float32", dtype))
    assert torch.equal(half, exact.to(dtype))
