"""`SegmentationDataModule` reads masks as people save them, and keeps them on their pixels."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn.functional import interpolate, max_pool2d, one_hot
from torchmetrics.functional.classification import multiclass_jaccard_index
from torchvision.transforms import v2

from scenes import COLOURS, mask_of, picture, scenes, write_masks
from stoker import SegmentationDataModule, StokerError, check, pack
from stoker import transforms as T
from stoker.targets.masks import masks_in
from support import joined, same

CONTENTS = scenes(12)
MASKS = [mask_of(CONTENTS, image) for image in CONTENTS["images"]]
PALETTE = np.array([(128, 128, 128), *COLOURS.values()], np.uint8)
NAMES = ["grey", "red", "green", "blue"]


def opened(root, **options):
    return SegmentationDataModule(root, **{"image_size": 96, "dtype": "uint8", "batch_size": 5} | options)


def assert_has(data, expected, names):
    masks = masks_in(data.contents.samples("train").target)
    assert data.class_names == names
    assert [masks.whole(sample).tolist() for sample in range(len(masks))] == [mask.tolist() for mask in expected]


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette(PALETTE.tobytes().ljust(768, b"\0"))
    return image


def in_colour(mask):
    return Image.fromarray(PALETTE[mask])


BY_COLOUR = {"#808080": "grey", (250, 10, 10): "red", "10,250,10": "green", "#0a0afa": "blue"}


@pytest.mark.parametrize(
    ("save", "options"),
    [
        (Image.fromarray, {"classes": NAMES}),
        (with_palette, {"classes": NAMES}),
        (with_palette, {"mask_values": BY_COLOUR}),
        (in_colour, {"mask_values": BY_COLOUR}),
        (lambda mask: Image.fromarray(mask).convert("RGBA"), {"classes": NAMES}),
        (
            lambda mask: Image.fromarray(mask.astype(np.uint16) * 300),
            {"mask_values": {300 * n: name for n, name in enumerate(NAMES)}},
        ),
        (lambda mask: Image.fromarray(mask + 1), {"classes": NAMES, "ignore_value": 0}),
    ],
)
def test_each_kind_of_mask(tmp_path, save, options):
    assert_has(opened(write_masks(tmp_path, save=save), **options), MASKS, NAMES)


@pytest.mark.parametrize("mode", ["L", "1", "RGB"])
def test_two_values_are_two_classes(tmp_path, mode):
    root = write_masks(tmp_path, save=lambda mask: Image.fromarray(mask > 0).convert(mode))
    assert_has(
        opened(root),
        [np.minimum(mask, 1) for mask in MASKS],
        ["0", "1"] if mode == "1" else ["background", "foreground"],
    )


def test_255_is_ignored(tmp_path):
    root = write_masks(tmp_path, save=lambda mask: with_palette(np.where(mask == 3, 255, mask).astype(np.uint8)))
    assert_has(
        opened(root, ignore_index=-100),
        [np.where(mask == 3, -100, mask.astype(int)) for mask in MASKS],
        ["0", "1", "2"],
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "labelmap.txt",
            "# label:color_rgb:parts:actions\n"
            + "".join(f"{n}:{r},{g},{b}::\n" for n, (r, g, b) in zip(NAMES, PALETTE, strict=True)),
        ),
        (
            "class_dict.csv",
            "name,r,g,b\n" + "".join(f"{n}, {r}, {g}, {b}\n" for n, (r, g, b) in zip(NAMES, PALETTE, strict=True)),
        ),
    ],
)
def test_a_datasets_own_colours(tmp_path, name, text):
    (write_masks(tmp_path, save=in_colour) / name).write_text(text)
    assert_has(opened(tmp_path), MASKS, NAMES)


@pytest.mark.parametrize(
    ("save", "options", "message"),
    [
        (in_colour, {}, "#0a0afa.*\nSet mask_values"),
        (lambda mask: Image.fromarray(mask * 80), {}, "0, 80, 160, 240.*\nSet mask_values"),
        (lambda mask: Image.fromarray(mask > 0).convert("L").rotate(10, 3), {}, "Set mask_values"),
        (Image.fromarray, {"classes": NAMES[:3]}, r"0_00\d\.png has the value 3"),
        (lambda mask: Image.fromarray(mask[1:]), {}, r"0_000\.png is \d+ x \d+, and its image is"),
        (Image.fromarray, {"ignore_index": 2}, "is the label of a class"),
    ],
)
def test_a_doubt_or_a_fault_is_named(tmp_path, save, options, message):
    with pytest.raises(StokerError, match=message):
        opened(write_masks(tmp_path, save=save), **options).setup("fit")


@pytest.mark.parametrize(
    ("images", "masks", "ending"),
    [
        ("images/{}", "annotations/{}", ".png"),
        ("lung_segmentation/{}/img", "lung_segmentation/{}/gt", "_mask.png"),
        ("{}_images", "{}_masks", ".bmp"),
        ("img_dir/{}/city", "ann_dir/{}/city", ".png"),
    ],
)
def test_layouts(tmp_path, images, masks, ending):
    for split, count in {"training": 12, "validation": 3}.items():
        write_masks(tmp_path, count, images.format(split), masks.format(split), ending=ending)
    assert_has(opened(tmp_path), MASKS, ["0", "1", "2", "3"])
    assert opened(tmp_path).split_sizes == {"train": 12, "val": 3}


def test_pascal_voc(tmp_path):
    root = write_masks(tmp_path / "VOC2012", 12, "JPEGImages", "SegmentationClass", with_palette)
    write_masks(root, 14, "JPEGImages", "SegmentationObject", lambda mask: with_palette(mask * 0))
    assert opened(tmp_path).split_sizes == {"train": 12}
    (root / "ImageSets/Segmentation").mkdir(parents=True)
    (root / "ImageSets/Segmentation/train.txt").write_text("0_000\n0_001\n")
    (root / "ImageSets/Segmentation/val.txt").write_text("0_005\n")
    assert_has(opened(tmp_path, classes=NAMES), MASKS[:2], NAMES)
    assert opened(tmp_path).split_sizes == {"train": 2, "val": 1}


def test_a_changed_and_a_missing_mask_are_noticed(tmp_path):
    assert check(opened(write_masks(tmp_path), classes=NAMES)).splits["train"].class_counts["grey"] == 12
    Image.fromarray(MASKS[4] + 5).save(tmp_path / "masks/0_004.png")
    assert "0_004.png has the value" in check(opened(tmp_path, classes=NAMES)).errors[0]
    (tmp_path / "masks/0_004.png").unlink()
    with pytest.raises(StokerError, match=r"0_004\.png has no mask"):
        opened(tmp_path).setup("fit")


def test_cocos_polygons_with_crowds_ignored(coco):
    expected = [np.array([0, 2, 1, 3])[mask] for mask in MASKS]
    left, top, width, height = next(each["bbox"] for each in CONTENTS["annotations"] if each["iscrowd"])
    expected[1][top : top + height, left : left + width] = 255
    assert_has(opened(coco.root), expected, ["background", "green", "röd", "blue"])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_masks(tmp_path_factory.mktemp("masks"))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"aug": [T.RandomVerticalFlip(), T.RandomAffine(40, 0.1, interpolation="bilinear")]},
        {"geometry": [T.Mosaic(96, fill=0), T.RandomHorizontalFlip()]},
        {"geometry": [T.ZoomOut(fill=0), T.RandomResizedCrop(80)]},
        {"aug": T.PerSample(v2.RandomHorizontalFlip())},
    ],
    ids=str,
)
def test_masks_stay_on_their_pixels_and_padding_is_ignored(root, options):
    data = opened(root, **options)
    for loader in (data.train_dataloader(), data.train_eval_dataloader()):
        images, masks = joined(loader)
        colours = torch.zeros(256, 3).index_copy(0, torch.arange(4), torch.from_numpy(PALETTE).float())
        is_inside = max_pool2d(masks.float(), 7, 1, 3) == -max_pool2d(-masks.float(), 7, 1, 3)
        assert masks.dtype == torch.int64
        assert masks.unique().tolist() == [0, 1, 2, 3, 255]
        assert (images.permute(0, 2, 3, 1) - colours[masks]).abs().amax(3)[is_inside].max() < 30


@given(st.integers(1, 200), st.integers(1, 200))
def test_masks_take_the_nearest_pixel(height, width):
    values = np.random.default_rng(0).integers(0, 4, (37, 53), np.uint8)
    geometry = T.Resize((height, width), keep_aspect_ratio=False)
    [(_, [mask])] = opened(
        None, train=[(np.zeros((37, 53, 3), np.uint8), values)], classes=NAMES, geometry=geometry
    ).train_dataloader()
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for new, old in ((height, 37), (width, 53)))
    assert np.array_equal(mask, values[rows][:, columns])
    # Where a centre falls exactly between two pixels, torch's floats may take the other.
    assert (
        mask != interpolate(torch.from_numpy(values)[None, None], (height, width), mode="nearest-exact")
    ).float().mean() < 0.1


def test_a_dataset_of_ones_own_and_its_pack_give_the_same_batches(root, tmp_path):
    items = [
        (picture(CONTENTS, image), with_palette(mask)) for image, mask in zip(CONTENTS["images"], MASKS, strict=True)
    ]
    as_dicts = [{"image": image, "annotation": torch.from_numpy(np.array(mask))} for image, mask in items]
    own = [opened(None, train=items), opened(None, train=as_dicts, classes=NAMES)]
    for data in (*own, opened(pack(own[1], tmp_path / "pack"))):
        assert same(data.train_dataloader(), opened(root).train_dataloader())


def test_scores_are_taken_at_the_masks_own_size(root):
    data = opened(root, image_size=300, with_ids=True)
    batches = [
        (one_hot(masks % 255, 4).permute(0, 3, 1, 2).float(), ids) for _, masks, ids in data.train_eval_dataloader()
    ]
    counts = sum(data.confusion(logits, ids, "train") for logits, ids in batches)
    assert counts.sum() == sum(mask.size for mask in MASKS)
    assert data.score(counts)["miou"] == pytest.approx(1, abs=0.005)
    scores = data.score(sum(data.confusion(logits[:, [0, 1, 1, 3]], ids, "train") for logits, ids in batches))
    truth = torch.cat([torch.from_numpy(mask).flatten().long() for mask in MASKS])
    expected = multiclass_jaccard_index(torch.tensor([0, 1, 0, 3])[truth], truth, 4, average=None)
    assert [scores[f"iou/{label}"] for label in range(4)] == pytest.approx(expected.tolist(), abs=0.01)
    assert scores["miou"] == pytest.approx(expected.mean().item(), abs=0.01)


def test_train_score_predict_and_preview_from_the_command_line(stoker, root, tmp_path):
    data = "data=segmentation", f"data.root={root}", "data.image_size=64", "data.batch_size=4", "data.val_size=3"
    run = stoker("train", *data, "model=segmenter_small", "trainer.max_epochs=1")
    checkpoint, scores = f"ckpt_path={run}/checkpoints/best.ckpt", json.loads((run / "metrics.json").read_text())
    assert json.loads((stoker("train", "mode=validate", checkpoint) / "metrics.json").read_text()) == scores
    predicted = stoker("train", "mode=predict", checkpoint, f"data.root={root}/images") / "predictions"
    assert [np.asarray(Image.open(path)).shape for path in sorted(predicted.glob("*.png"))] == [
        mask.shape for mask in MASKS
    ]
    stoker("preview", checkpoint, "preview.samples=2")
    assert (tmp_path / "preview.png").exists()
