import pytest
import torch

from stoker import CIFARDataModule
from stoker.cli.components import build_data
from stoker.models.objectives import OneClass
from support import TINY, composed, joined, metrics_of

SMALL = ("data.download=false", "model.width=2", "trainer.max_epochs=1")


@pytest.mark.parametrize(
    ("experiment", "options"),
    [
        ("consistency_cifar10", ("data.global_batch_size=8", "data.device_batches.devices=2")),
        ("graphcore_cifar10", ("data.batch_size=16",)),
    ],
)
def test_padded_recipes_run_and_their_scores_ignore_the_padding(stoker, experiment, options):
    options = (f"experiment={experiment}", *SMALL, *options)
    folder = stoker("train", *options)
    unpadded = ("data.eval_batch_size=23", "data.device_batches={devices:1,steps:null}")
    tested = stoker("train", *options, *unpadded, "mode=test", f"ckpt_path={folder}/checkpoints/last.ckpt")
    assert metrics_of(folder) == pytest.approx(metrics_of(tested), rel=1e-5)
    assert metrics_of(folder)["test/loss"] > 0


def test_each_step_of_a_consistency_batch_is_an_optimiser_step(stoker):
    folder = stoker("train", "experiment=consistency_cifar10", *SMALL, "data.global_batch_size=8")
    assert torch.load(folder / "checkpoints/last.ckpt", weights_only=True)["global_step"] == 10


def test_graphcore_standardises_the_padded_crop(cifar):
    data = build_data(composed("experiment=graphcore_cifar10", f"data.root={cifar.root}", "data.batch_size=50"))
    found = torch.cat([batch["image"][0] for batch in data.train_dataloader()]).permute(0, 3, 1, 2)
    crops = joined(CIFARDataModule(cifar.root, dtype="uint8").train_dataloader())[0].float()
    std, mean = torch.std_mean(crops, (1, 2, 3), correction=0, keepdim=True)
    torch.testing.assert_close(found, (crops - mean) / std)


def test_the_modern_recipe_trains_on_soft_labels(stoker, monkeypatch):
    seen, loss = [], OneClass.loss
    monkeypatch.setattr(
        OneClass, "loss", lambda own, outputs, targets: seen.append(targets) or loss(own, outputs, targets)
    )
    stoker("train", "experiment=modern", *TINY)
    targets = torch.cat(seen[:5])
    torch.testing.assert_close(targets.sum(1), torch.ones(100))
    assert (targets.count_nonzero(1) == 2).float().mean() > 0.3


def test_the_classifier_learns_the_same_from_any_layout(stoker):
    other = ("data.output.layout=nhwc", "data.output.pad_channel=true")
    assert metrics_of(stoker("train", *TINY, *other)) == pytest.approx(metrics_of(stoker("train", *TINY)))


def test_own_policies_and_transforms_from_yaml(stoker, tmp_path):
    (tmp_path / "mine/aug").mkdir(parents=True)
    (tmp_path / "mine/aug/table.yaml").write_text(
        "table:\n  _target_: stoker.transforms.AutoAugment\n  policy:\n    - [[invert, 1.0]]\n"
    )
    (tmp_path / "mine/aug/wrapped.yaml").write_text(
        "wrapped:\n  _target_: stoker.transforms.PerSample\n"
        "  transform: {_target_: torchvision.transforms.v2.RandomInvert, p: 1}\n"
    )
    plain, table, wrapped = (
        metrics_of(stoker("train", "--config-dir", tmp_path / "mine", *TINY, f"aug={aug}"))
        for aug in ("basic", "table", "wrapped")
    )
    assert table == wrapped != plain


def test_a_transform_from_a_module_in_the_working_folder(stoker, tmp_path):
    (tmp_path / "own_transforms.py").write_text(
        "from stoker.transforms import PixelTransform\n"
        "class Invert(PixelTransform):\n"
        "    def apply(self, images, draws): return ~images\n"
    )
    own = metrics_of(stoker("train", *TINY, "+aug.mine._target_=own_transforms.Invert"))
    assert own == metrics_of(stoker("train", *TINY, "aug=autoaugment", "aug.autoaugment.policy=[[[invert,1]]]"))
