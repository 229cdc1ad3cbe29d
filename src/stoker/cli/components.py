"""Build a job's DataModule and model from its config."""

from pathlib import Path
from typing import Any

from hydra.utils import instantiate
from lightning.pytorch import LightningModule

from stoker.cli.checkpoint_io import AtomicCheckpointIO, existing_checkpoint
from stoker.datamodules import CocoDataModule, StokerDataModule
from stoker.errors import ConfigError
from stoker.models.initial_weights import take_weights
from stoker.models.timm_models import pretrained_config
from stoker.sources.class_maps import are_imagenet1k, imagenet1k

Config = dict[str, Any]

DATA_CONFIG_KEYS = ("input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std")


def build_data(config: Config, ckpt_path: Path | None = None) -> StokerDataModule:
    """Data that has these keys and leaves them null takes `data_config` from a pretrained model, and `classes` from
    the checkpoint that is evaluated or the head that is kept."""
    options, model = dict(config["data"]), config["model"]
    weights = pretrained_config(model["backbone" if _is_ssd(model) else "name"]) if model.get("pretrained") else {}
    if weights and _is_unset(options, "data_config"):
        options["data_config"] = {key: weights.get(key) for key in DATA_CONFIG_KEYS}
    if _is_unset(options, "classes") and ckpt_path and config["mode"] != "fit":
        states = AtomicCheckpointIO().load_checkpoint(ckpt_path).values()
        options["classes"] = next(
            (state["classes"] for state in states if isinstance(state, dict) and "split" in state), None
        )
    data = instantiate(options, _convert_="all")
    may_keep_head = (
        _is_unset(options, "classes") and _has_imagenet_head(weights) and model.get("keep_head", False) is not False
    )
    if may_keep_head and (model["keep_head"] or are_imagenet1k(data.class_names)):
        return instantiate(options | {"classes": "imagenet1k"}, _convert_="all")
    return data


def build_model(config: Config, data: StokerDataModule, ckpt_path: Path | None = None) -> LightningModule:
    """A model that has `num_classes`, `image_shape`, `anchors` or `keep_head` and leaves them null takes them from the
    data."""
    options = dict(config["model"])
    if _is_unset(options, "keep_head"):
        pretrained = options["pretrained"] and _has_imagenet_head(pretrained_config(options["name"]))
        options["keep_head"] = pretrained and data.num_classes == 1000 and data.class_names == imagenet1k()
    if config["mode"] != "fit" and ckpt_path is None and not (options.get("pretrained") and options.get("keep_head")):
        head = (
            ", and a pretrained head fits ImageNet's classes only"
            if options.get("pretrained") and "keep_head" in options
            else ""
        )
        raise ConfigError(f"mode={config['mode']} needs trained weights{head}. Set ckpt_path to a checkpoint.")
    from_data: Config = {"num_classes": data.num_classes, "image_shape": (3, *data.resolution)}
    if options["_target_"].startswith("stoker.") and _is_ssd(options) != isinstance(data, CocoDataModule):
        raise ConfigError("model=ssd goes with data that has boxes, and the other models with data that has none.")
    if isinstance(data, CocoDataModule) and data.anchors:
        from_data["anchors"] = data.anchors.table
    init_from = options.pop("init_from", None)
    if _is_ssd(options) and (ckpt_path or init_from):
        options["pretrained"] = False  # its weights would be replaced
    model = instantiate(
        options | {key: value for key, value in from_data.items() if _is_unset(options, key)}, _convert_="all"
    )
    if init_from is not None and ckpt_path is None:
        checkpoint = AtomicCheckpointIO().load_checkpoint(existing_checkpoint("model.init_from", init_from))
        take_weights(model, checkpoint["state_dict"], data.num_classes)
    return model


def _is_unset(options: Config, key: str) -> bool:
    return key in options and options[key] is None


def _is_ssd(model: Config) -> bool:
    return model["_target_"] == "stoker.models.SSD"


def _has_imagenet_head(weights: Config) -> bool:
    return weights.get("num_classes") == 1000 and not weights.get("label_names")
