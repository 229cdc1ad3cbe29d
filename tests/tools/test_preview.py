import numpy as np
import pytest
from PIL import Image

from scenes import COLOURS
from stoker import CIFARDataModule, CocoDataModule, preview
from stoker.tools import previewing
from stoker.transforms import AutoAugment, Mixup
from support import by_id


@pytest.fixture
def columns(monkeypatch):
    drawn, draw = {}, previewing.draw_sheet
    monkeypatch.setattr(previewing, "draw_sheet", lambda columns: drawn.update(columns) or draw(columns))
    return drawn


@pytest.mark.parametrize(
    "options",
    [{}, {"output": {"bgr": True, "layout": "nhwc", "pad_channel": True, "value_range": 255}, "normalize": "none"}],
)
def test_the_cells_are_the_loaders_pixels_in_each_epoch(cifar, columns, options):
    preview(CIFARDataModule(cifar.root, aug=AutoAugment(), **options), samples=3, epochs=2)
    loader = CIFARDataModule(cifar.root, aug=AutoAugment(), dtype="uint8", with_ids=True).train_dataloader()
    originals = cifar.train.permute(0, 2, 3, 1).numpy()
    ids = [(originals == cell.pixels).all((1, 2, 3)).argmax() for cell in columns["original"]]
    for epoch in range(2):
        cells = columns[f"epoch {epoch}"]
        assert np.array_equal([cell.pixels for cell in cells], by_id(loader)[ids].permute(0, 2, 3, 1))
        assert [cell.caption for cell in cells] == [cifar.classes[cifar.train_labels[each]] for each in ids]


def test_mixed_labels_show_their_shares(cifar, columns):
    preview(CIFARDataModule(cifar.root, aug=Mixup(100), normalize="per_image"), samples=4, epochs=1)
    assert all(sum(int(line.split("%")[0]) for line in cell.caption.splitlines()) == 100 for cell in columns["epoch 0"])


@pytest.mark.parametrize(("split", "match"), [("train", True), ("train", False), ("val", True)])
def test_boxes_are_on_their_objects(coco, columns, split, match):
    data = CocoDataModule(coco.root, jitter=False, match=match)
    preview(data, split=split, epochs=2)
    boxes = [(cell.pixels, *box) for cells in columns.values() for cell in cells for box in cell.boxes]
    assert len(boxes) > 10
    for pixels, (left, top, right, bottom), label, name in boxes:
        centre = pixels[int((top + bottom) / 2 * pixels.shape[0]), int((left + right) / 2 * pixels.shape[1])]
        assert (tuple(centre), name) == (COLOURS[data.inverse_label_map[label]], data.class_names[label - 1])


def test_the_command_writes_a_png(stoker, tmp_path):
    stoker("preview", "data=cifar10", "aug=cutmix", "preview.samples=2", "preview.epochs=1")
    assert Image.open(tmp_path / "preview.png").size == (344, 424)
    with pytest.raises(SystemExit, match=r"must end in \.png"):
        stoker("preview", "data=cifar10", "preview.to=notes.txt")
