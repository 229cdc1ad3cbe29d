"""Build a job's DataModule and model from its config."""

from typing import Any

from hydra.utils import instantiate
from lightning.pytorch import LightningModule

from stoker.datamodules import StokerDataModule

Config = dict[str, Any]


def build_data(config: Config) -> StokerDataModule:
    return instantiate(config["data"], _convert_="all")


def build_model(config: Config, data: StokerDataModule) -> LightningModule:
    """The keys `num_classes` and `image_shape` follow the data, if the model has them and they are null."""
    model = config["model"]
    from_data = {"num_classes": data.num_classes, "image_shape": (3, *data.resolution)}
    from_data = {key: value for key, value in from_data.items() if model.get(key, ...) is None}
    return instantiate(model | from_data, _convert_="all")


def prepare(config: Config) -> None:
    """Leave on disk all that a run would download, unpack or compile."""
    data = build_data(config)
    data.prepare_data()
    data.setup("fit")
    next(iter(data.train_dataloader()))
    if config["model"].get("pretrained"):
        build_model(config, data)
