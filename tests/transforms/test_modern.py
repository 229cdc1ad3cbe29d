"""RandAugment, TrivialAugment, jitter, erasing and mixing against torchvision and timm."""

import random
from collections import Counter
from itertools import permutations, product

import numpy as np
import pytest
import timm.data
import torch
from timm.data import auto_augment as timms
from timm.data.random_erasing import RandomErasing as TimmErasing
from torchvision import transforms as vision
from torchvision.transforms import autoaugment, v2
from torchvision.transforms import functional as vision_functions

from stoker import CIFARDataModule, StokerError
from stoker.transforms import AutoAugment, ColorJitter, CutMix, Draws, Mixup, RandAugment, RandomErasing, TrivialAugment
from stoker.transforms.operations import apply_steps, step, step_table
from support import assert_same_distribution, from_pillow, joined, photo_like, to_pillow


def draws(count):
    return Draws(np.arange(count, dtype=np.uint64), "test")


def outcomes(transform, image, count):
    return transform.apply(np.repeat(image[None], count, 0), draws(count))


def assert_as_frequent(found, expected):
    found = Counter(outcome.tobytes() for outcome in found)
    assert set(found) <= set(expected)
    for outcome, share in expected.items():
        mean = share / expected.total() * found.total()
        assert abs(found[outcome] - mean) <= 4.5 * mean**0.5


def signed_steps(space, levels):
    for (name, (magnitudes, signed)), level, sign in product(space.items(), levels, (1, -1)):
        yield name, 0.0 if magnitudes.ndim == 0 else float(magnitudes[level]) * (sign if signed else 1)


def torchvisions(image, steps, interpolation="nearest"):
    image = to_pillow(image)
    for name, magnitude in steps:
        image = autoaugment._apply_op(image, name, magnitude, vision.InterpolationMode(interpolation), [9, 9, 9])
    return from_pillow(image).tobytes()


@pytest.fixture(autouse=True)
def _seed_the_references():
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002


@pytest.mark.parametrize("magnitude", [0, 9, 30])
def test_randaugment_gives_torchvisions_outcomes_as_often(magnitude):
    image = photo_like(20, 26)
    steps = list(signed_steps(vision.RandAugment()._augmentation_space(31, (20, 26)), [magnitude]))
    expected = Counter(torchvisions(image, pair) for pair in product(steps, repeat=2))
    assert_as_frequent(outcomes(RandAugment(magnitude=magnitude, fill=9), image, 30_000), expected)


def test_trivialaugment_gives_torchvisions_outcomes_as_often():
    image = photo_like(36, 40)
    steps = signed_steps(vision.TrivialAugmentWide()._augmentation_space(31), range(31))
    expected = Counter(torchvisions(image, [entry]) for entry in steps)
    assert_as_frequent(outcomes(TrivialAugment(fill=9), image, 30_000), expected)


def test_strength_moves_images_less():
    image = photo_like(32, 32)
    for kind in (TrivialAugment, lambda strength: ColorJitter(0.4, 0.4, 0.4, 0.1, strength=strength)):
        changes = [np.abs(outcomes(kind(strength), image, 500) - image.astype(int)).mean() for strength in (0, 0.5, 1)]
        assert changes[0] < changes[1] < changes[2]


@pytest.mark.parametrize(
    ("operation", "magnitude", "name", "argument"),
    [
        *[(name.lower(), 0.25, name, 1.25) for name in ("Color", "Contrast", "Brightness", "Sharpness")],
        ("shear_x", 0.2, "ShearX", 0.2),
        ("shear_y", -0.2, "ShearY", -0.2),
        ("rotate", 21, "Rotate", 21),
        ("translate_x", 7, "TranslateX", -7),
        ("posterize", 3, "Posterize", 3),
        ("solarize", 100, "Solarize", 100),
    ],
)
def test_operations_equal_timms(operation, magnitude, name, argument):
    batch = photo_like(30, 41)[None]
    expected = timms.NAME_TO_OP[name](to_pillow(batch[0]), argument, resample=3, fillcolor=(9, 9, 9))
    apply_steps(batch, step_table([step(operation, magnitude, (30, 41), "bicubic")], (9, 9, 9))[None])
    np.testing.assert_array_equal(batch[0], from_pillow(expected))


def test_a_policy_as_a_table():
    image = photo_like(16, 16)
    policy = AutoAugment([[["invert", 1], ["Posterize", 0.5, 9]], [["translate_x", 0, 3]]])
    expected = Counter({image.tobytes(): 2, (~image).tobytes(): 1, (~image & 0xF0).tobytes(): 1})
    assert_as_frequent(outcomes(policy, image, 2000), expected)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([], "list of rows"),
        ([["rotate", 0.5, 2]], "list of rows"),
        ([[["blur", 0.5, 2]]], "row 1: the operation must be one of"),
        ([[["invert", 1]], [["rotate", 0.5]]], "row 2: the magnitude of rotate"),
        ([[["rotate", 50, 2]]], "the probability of rotate"),
    ],
)
def test_a_bad_table_is_explained(table, message):
    with pytest.raises(StokerError, match=message):
        AutoAugment(table)


@pytest.mark.parametrize("turn", [-0.5, -0.05, 0.001, 0.2])
def test_hue_is_within_one_level_of_torchvisions(turn):
    image = np.random.default_rng(0).integers(0, 256, (3, 500, 500), np.uint8)
    image[:, :100] //= 32  # dark and grey colours, where hue is least stable
    expected = from_pillow(vision_functions.adjust_hue(to_pillow(image), turn))
    difference = np.abs(outcomes(ColorJitter(hue=(turn, turn)), image, 1)[0] - expected.astype(int))
    assert difference.max() <= 1
    assert difference.mean() < 0.001


def test_jitter_takes_every_order_equally_often():
    image, factors = photo_like(12, 12), {"brightness": 1.4, "contrast": 0.7, "saturation": 1.9}
    expected = Counter()
    for order in permutations(factors):
        result = to_pillow(image)
        for name in order:
            result = getattr(vision_functions, f"adjust_{name}")(result, factors[name])
        expected[from_pillow(result).tobytes()] += 1
    jitter = ColorJitter(**{name: (factor, factor) for name, factor in factors.items()})
    assert_as_frequent(outcomes(jitter, image, 3000), expected)


def test_jitter_draws_as_torchvision_does():
    image, spreads = photo_like(8, 8), (1.2, 0.5, 0.5, 0.1)
    ours = outcomes(ColorJitter(*spreads), image, 2000)
    theirs = np.stack([from_pillow(vision.ColorJitter(*spreads)(to_pillow(image))) for _ in range(2000)])
    for statistic in (
        lambda x: x.mean((1, 2, 3)),
        lambda x: x.std((1, 2, 3)),
        lambda x: x[:, 0, 0, 0] - 1.0 * x[:, 1, 0, 0],
    ):
        assert_same_distribution(statistic(ours), statistic(theirs))


@pytest.mark.parametrize(
    "reference",
    [v2.RandomErasing(0.7), TimmErasing(0.7, 0.02, 0.33, 0.3, 3.3, device="cpu")],
    ids=["torchvision", "timm"],
)
def test_erasing_draws_as_the_others_do(reference):
    def boxes(images):
        rows, columns = (images[:, 0] == 0).any(2), (images[:, 0] == 0).any(1)
        return (
            rows.sum(1),
            columns.sum(1),
            rows.byte().argmax(1),
            columns.byte().argmax(1),
            (images == 0).sum((1, 2, 3)),
        )

    ours = RandomErasing(0.7).apply(torch.ones(3000, 3, 14, 40), draws(3000))
    theirs = torch.stack([reference(torch.ones(3, 14, 40)) for _ in range(3000)])
    for pair in zip(boxes(ours), boxes(theirs), strict=True):
        assert_same_distribution(*pair)


def test_erasing_with_noise_fills_the_same_boxes_with_normal_values():
    blank, noisy = (
        RandomErasing(value=value).apply(torch.full((200, 3, 32, 32), 9.0), draws(200)) for value in (0, "random")
    )
    assert torch.equal(blank == 0, noisy != 9)
    assert_same_distribution(noisy[blank == 0], torch.randn(50_000))


@pytest.mark.parametrize("alpha", [0.2, 1.0])
@pytest.mark.parametrize("kind", [Mixup, CutMix])
def test_mixing_draws_as_the_others_do(kind, alpha):
    def images():
        return torch.arange(2.0).view(2, 1, 1, 1).repeat(1, 3, 64, 48)

    ours = []
    for seed in range(1500):
        mixed, targets = images(), torch.eye(2)
        kind(alpha).mix(mixed, targets, random.Random(seed), opposite=False)
        torch.testing.assert_close(mixed.mean((1, 2, 3)), targets[:, 1])
        ours.append(targets[0, 1].item())
    visions = (v2.MixUp if kind is Mixup else v2.CutMix)(alpha=alpha, num_classes=2)
    timm_mix = timm.data.Mixup(*((alpha, 0) if kind is Mixup else (0, alpha)), label_smoothing=0, num_classes=2)
    for reference in (visions, timm_mix):
        theirs = [reference(images(), torch.arange(2))[1][0, 1].item() for _ in range(1500)]
        # timm keeps odd sides of a box where torchvision rounds them down, which shows in the smallest boxes.
        assert_same_distribution(np.maximum(ours, 0.02), np.maximum(theirs, 0.02))


def test_mixup_and_cutmix_take_turns_and_mix_each_image_with_the_one_before(cifar):
    plain, mixed = (CIFARDataModule(cifar.root, aug=aug, batch_size=10) for aug in (None, [Mixup(4), CutMix(4)]))
    for epoch in range(2):
        for turn, pair in enumerate(zip(plain.train_dataloader(), mixed.train_dataloader(), strict=True), epoch):
            (images, labels), (found, targets) = pair
            own, previous = torch.eye(10)[labels], torch.eye(10)[labels.roll(1)]
            row = (labels != labels.roll(1)).byte().argmax()
            share = targets[row, labels.roll(1)[row]]
            torch.testing.assert_close(targets, torch.lerp(own, previous, share))
            if turn % 2:
                pasted = (found != images).any(0).any(0)
                assert torch.equal(found, torch.where(pasted, images.roll(1, 0), images))
                assert pasted.float().mean().item() == pytest.approx(share.item())
            else:
                torch.testing.assert_close(found, torch.lerp(images, images.roll(1, 0), share))
    assert joined(mixed.test_dataloader())[1].dtype == torch.int64


def test_batches_that_are_not_mixed_have_soft_labels_too(cifar):
    _, targets = joined(CIFARDataModule(cifar.root, aug=Mixup(p=0), shuffle=False).train_dataloader())
    assert torch.equal(targets, torch.eye(10)[cifar.train_labels])
