"""TimmAugment has timm's pixels for the same argument, and timm's distributions."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from timm.data import Mixup as TimmMixup
from timm.data import auto_augment as timms

from stoker import ArrayDataModule, StokerError
from stoker.transforms import CutMix, Draws, Mixup, TimmAugment, timm_policies
from stoker.transforms.operations import WARPS, apply_steps, step_table
from support import assert_same_distribution, from_pillow, joined, photo_like, to_pillow

FILL = (124, 116, 104)
SPECIAL = {"TranslateXRel": "translate_x", "TranslateYRel": "translate_y", "AutoContrast": "autocontrast"}
SPECIAL |= {"GaussianBlur": "blur", "GaussianBlurRand": "random_blur"}
TIMM_NAMES = [name for name in timms.NAME_TO_OP if name not in ("TranslateX", "TranslateY")]


def our_name(name):
    spaced = "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)[1:]
    return SPECIAL.get(name, spaced.replace("_increasing", "+"))


@pytest.mark.parametrize("name", TIMM_NAMES)
@given(st.floats(0.6, 13), st.floats(0, 0.999), st.sampled_from(["bilinear", "bicubic"]), st.integers(1, 90))
def test_each_operation(name, magnitude, draw, interpolation, width):
    settings = {"img_mean": FILL, "interpolation": Image.Resampling[interpolation.upper()], "magnitude_max": 15}
    batch = photo_like(37, width)[None]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(random, "random", lambda: draw)
        patch.setattr(random, "uniform", lambda low, high: low + (high - low) * draw)
        expected = timms.AugmentOp(name, 1, magnitude, settings)(to_pillow(batch[0]))
    step = timm_policies.timm_step(our_name(name), magnitude / 10, draw, (37, width), WARPS[interpolation], 0.45)
    apply_steps(batch, step_table([step], FILL)[None])
    np.testing.assert_array_equal(batch[0], from_pillow(expected))


@pytest.mark.parametrize("name", timm_policies.TIMM_POLICIES)
def test_each_policy(name):
    def entry(operation, probability, magnitude):
        return operation, probability, 0 if operation in ("equalize", "invert", "autocontrast") else magnitude

    theirs = [
        [entry(our_name(op.name), op.prob, op.magnitude) for op in row] for row in timms.auto_augment_policy(name)
    ]
    assert [[entry(*each) for each in row] for row in timm_policies.TIMM_POLICIES[name]] == theirs


@pytest.mark.parametrize("config", ["rand", "rand-inc1", "rand-t3a", "rand-t3aw", "rand-tweights"])
def test_each_set_of_operations(config):
    ours, theirs = timm_policies.parse(config), timms.rand_augment_transform(config)
    weights = np.divide(ours.weights, sum(ours.weights)) if ours.weights else [1] * len(ours.operations)
    expected = [1] * len(theirs.ops) if theirs.choice_weights is None else theirs.choice_weights
    expected = {our_name(op.name): weight for op, weight in zip(theirs.ops, expected, strict=True)}
    assert dict(zip(ours.operations, weights, strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "config",
    [
        *("rand-m9-mstd0.5-inc1", "rand-m12-mmax15-n3-p0.8-mstd101", "rand-m7-n4-tweights", "original-mstd1", "v0r"),
        *("3a", "augmix", "augmix-m7-w2-d2-a0.3-mstd1", "augmix-m8-b1"),
    ],
)
def test_whole_results_are_distributed_as_timms(config):
    image, count = photo_like(16, 16), 2000
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    settings = {"img_mean": FILL} | ({"translate_pct": 0.3} if config.startswith("augmix") else {})
    factories = {"rand": timms.rand_augment_transform, "augm": timms.augment_and_mix_transform}
    transform = factories.get(config[:4], timms.auto_augment_transform)(config, settings)
    theirs = np.stack([from_pillow(transform(to_pillow(image))) for _ in range(count)])
    draws = Draws(np.arange(count, dtype=np.uint64), "test")
    ours = TimmAugment(config, "random", FILL).apply(np.stack([image] * count), draws)
    for measure in (np.mean, np.std, lambda images, axes: np.abs(images - image.astype(int)).mean(axes)):
        assert_same_distribution(measure(ours, (1, 2, 3)), measure(theirs, (1, 2, 3)))


@pytest.mark.parametrize(
    ("config", "message"),
    [("rnd-m9", "'rnd'"), ("rand-m9-x3", "'x3'"), ("rand-inc", "'inc'"), ("v0-n2", "'n2'"), ("rand-p2", "from 0 to 1")],
)
def test_an_unknown_part_is_named(config, message):
    with pytest.raises(StokerError, match=message):
        TimmAugment(config)


def mixing(aug, **options):
    images = np.arange(4, dtype=np.uint8).repeat(3 * 32 * 32).reshape(4, 3, 32, 32) * 80
    return ArrayDataModule(images, range(4), aug=aug, geometry=False, normalize="none", **options).train_dataloader()


def test_mixing_as_timm_does_it():
    loader = mixing([Mixup(0.8, switch_prob=0.3, label_smoothing=0.1), CutMix()], shuffle=False)
    [(plain, labels)], reference = mixing(None, shuffle=False), TimmMixup(0.8, 1.0, switch_prob=0.3, num_classes=4)
    np.random.seed(0)  # noqa: NPY002
    ours, theirs = [next(iter(loader)) for _ in range(1000)], [reference(plain.clone(), labels) for _ in range(1000)]
    for images, targets in ours:
        torch.testing.assert_close(images.mean((1, 2, 3)), (targets - 0.025) / 0.9 @ plain.mean((1, 2, 3)))
        assert targets[0, 1] == targets[0, 2] == pytest.approx(0.025)
    assert np.mean([len(images[0].unique()) > 1 for images, _ in ours]) == pytest.approx(0.3, abs=0.05)
    assert_same_distribution(*([targets[0, 0] for _, targets in batches] for batches in (ours, theirs)))


def test_an_image_is_not_mixed_with_its_own_repeat():
    _, targets = joined(mixing(Mixup(100), repeats=2))
    assert Counter(targets.count_nonzero(1).tolist()) == {2: 4}


@pytest.mark.parametrize(
    ("aug", "message"),
    [(Mixup(switch_prob=0.5), "Give both"), ([Mixup(label_smoothing=0.1), CutMix(label_smoothing=0)], "share label")],
)
def test_mixing_mistakes(aug, message):
    with pytest.raises(StokerError, match=message):
        mixing(aug)
