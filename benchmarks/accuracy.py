"""Whether speed costs accuracy: `python benchmarks/accuracy.py DATA_FOLDER`.

It trains `cifar10_quick`'s model with AutoAugment and Cutout, from Stoker's loader and from torchvision's.
"""

import argparse
import statistics
from collections.abc import Iterable

import lightning
import torch
from torchvision.transforms import v2

from peers import CutoutTensor
from stoker import CIFARDataModule
from stoker.models import ResNet9Classifier
from stoker.transforms import AutoAugment, Cutout, RandomCrop, RandomHorizontalFlip
from torchvision_run import CIFAR10

SEEDS, EPOCHS, BATCH_SIZE, PADDING, CUTOUT = (0, 1, 2), 6, 128, 2, 16
MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)


def stoker_loaders(root: str) -> tuple[Iterable, Iterable]:
    geometry, aug = [RandomCrop(padding=PADDING), RandomHorizontalFlip()], [AutoAugment(), Cutout(CUTOUT)]
    data = CIFARDataModule(root, geometry=geometry, aug=aug, batch_size=BATCH_SIZE)
    return data.train_dataloader(), data.test_dataloader()


def torchvision_loaders(root: str) -> tuple[Iterable, Iterable]:
    augmenting = [v2.RandomCrop(32, PADDING), v2.RandomHorizontalFlip(), v2.AutoAugment(v2.AutoAugmentPolicy.CIFAR10)]
    normalising = [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    train = CIFAR10(root, True, v2.Compose([*augmenting, *normalising, CutoutTensor(CUTOUT)]))
    test = CIFAR10(root, False, v2.Compose(normalising))
    return torch.utils.data.DataLoader(train, BATCH_SIZE, True), torch.utils.data.DataLoader(test, BATCH_SIZE)


def accuracy(train: Iterable, test: Iterable) -> float:
    model = ResNet9Classifier(10, width=16, lr=0.4, label_smoothing=0.1)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=EPOCHS, devices=1, enable_model_summary=False, **quiet)
    trainer.fit(model, train)
    return trainer.test(model, test, verbose=False)[0]["test/acc"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", help="the folder that holds CIFAR-10")
    root = parser.parse_args().root
    print("| Loader | Test accuracy by seed | Mean | Standard deviation |\n|---|---|---|---|")
    for name, loaders in {"Stoker": stoker_loaders, "torchvision": torchvision_loaders}.items():
        scores = []
        for seed in SEEDS:
            lightning.seed_everything(seed, verbose=False)
            scores.append(100 * accuracy(*loaders(root)))
        each = ", ".join(f"{score:.1f}%" for score in scores)
        print(f"| {name} | {each} | {statistics.mean(scores):.1f}% | {statistics.stdev(scores):.1f} |", flush=True)


if __name__ == "__main__":
    main()
