"""Stoker in a plain PyTorch loop: `python examples/plain_loop.py`."""

import torch
from torch import nn

from stoker import CIFARDataModule
from stoker.transforms import Cutout

device = "cuda" if torch.cuda.is_available() else "cpu"
data = CIFARDataModule(name="demo", aug=Cutout(length=8), batch_size=32, seed=0)
data.prepare_data()
data.setup("fit")

torch.manual_seed(0)
layers = [nn.Conv2d(3, 16, 5, 2), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 32, 5), nn.BatchNorm2d(32), nn.ReLU()]
model = nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(32, data.num_classes)).to(device)
optimizer = torch.optim.Adam(model.parameters(), 0.01)

loader = data.train_dataloader(device=device)
for _ in range(3):  # each pass is the next epoch
    for images, labels in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

model.eval()
with torch.no_grad():
    hits = sum((model(images).argmax(1) == labels).sum() for images, labels in data.test_dataloader(device=device))
print(f"accuracy {hits / data.split_sizes['test']:.3f}")
