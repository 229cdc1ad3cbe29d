"""The peer of `train.py` in `corners.py`: `python torchvision_run.py DATA_FOLDER STEPS`. With 0 steps, one batch."""

import sys

import lightning
import torch
from torchvision import datasets
from torchvision.transforms import v2


class CIFAR10(datasets.CIFAR10):
    """It computes the checksums as always, but accepts a re-saved copy."""

    def _check_integrity(self) -> bool:
        for name, _ in self.train_list + self.test_list:
            datasets.utils.calculate_md5(f"{self.root}/{self.base_folder}/{name}")
        return True

    def _load_meta(self) -> None:
        pass


def loader(training: bool) -> torch.utils.data.DataLoader:
    steps = [v2.RandomCrop(32, 4), v2.RandomHorizontalFlip()] * training
    steps += [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.25] * 3)]
    return torch.utils.data.DataLoader(CIFAR10(sys.argv[1], training, v2.Compose(steps)), 128, training, num_workers=2)


if __name__ == "__main__":
    if steps := int(sys.argv[2]):
        from stoker.models import ResNet9Classifier

        model, trainer = ResNet9Classifier(10, width=2), lightning.Trainer(max_steps=steps)
        trainer.fit(model, loader(True))
        trainer.test(model, loader(False))
    else:
        next(iter(loader(True)))
    print("\nResults", flush=True)
