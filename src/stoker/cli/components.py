"""Build a job's DataModule and model from its config, and from the checkpoint that it evaluates."""

import inspect
from functools import partial
from typing import Any

from hydra.utils import get_object, instantiate
from lightning.pytorch import LightningModule

from stoker import checks
from stoker.checkpoint_files import section
from stoker.cli.checkpoint_io import AtomicCheckpointIO
from stoker.datamodules import StokerDataModule
from stoker.errors import ConfigError, ResumeError
from stoker.models import SSD, Classifier, Detector, Segmenter
from stoker.models.base import StokerModule
from stoker.models.initial_weights import take_weights
from stoker.models.timm_models import pretrained_config
from stoker.targets.class_maps import are_imagenet1k, describe_imagenet1k, imagenet1k
from stoker.tools.saved_runs import SavedRun

Config = dict[str, Any]

DATA_CONFIG_KEYS = ("input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std")


def build_data(config: Config, saved: SavedRun | None = None) -> StokerDataModule:
    """The data of the config, or of the `saved` run under the options that were typed.

    Data that has these keys and leaves them null takes `data_config` from a pretrained model, and `classes` from the
    checkpoint that is evaluated or the head that is kept.
    """
    options, model = dict(config["data"]), config["model"]
    from_files: Config = {}  # which must not pass through Hydra
    if saved:
        options, from_files = _saved_data(config, saved)
    takes_data_config = _is_unset(options, "data_config") and "data_config" not in from_files
    weights = {}
    if model.get("pretrained") and (takes_data_config or not saved) and not _is_torchvisions(model):
        weights = pretrained_config(model["backbone" if _is_ssd(model) else "name"])
    if weights and takes_data_config:
        from_files["data_config"] = {key: weights.get(key) for key in DATA_CONFIG_KEYS}
    data = _construct(options, from_files)
    if saved and (from_files.get("root") or not _names_its_class(config, "data")):
        data.distrust_saved_arguments(_typed(config, "data"))
    if saved and saved.state:
        data.loaders.score_checkpoint(saved.state)
    may_keep_head = not saved and _is_unset(options, "classes") and _has_imagenet_head(weights)
    if (
        may_keep_head
        and model.get("keep_head", False) is not False
        and (model["keep_head"] or are_imagenet1k(data.class_names) or describe_imagenet1k(data.class_names))
    ):
        return _construct(options, from_files | {"classes": "imagenet1k"})
    return data


def _saved_data(config: Config, saved: SavedRun) -> tuple[Config, Config]:
    """The options that stay the config's, and those that the checkpoint gives."""
    options, typed = dict(config["data"]), _typed(config, "data")
    if any(key.partition(".")[0] == "aug" for key in config["typed"]):
        typed.add("aug")
    if not _names_its_class(config, "data"):
        if saved.data_module is None:
            raise ResumeError("The checkpoint does not say which data it is for.\nRepeat its run's data options.")
        options = {"_target_": f"stoker.datamodules.{saved.data_module.__name__}"} | {
            key: options[key] for key in typed if key in options
        }
    kind = get_object(options["_target_"])
    name = options.get("name", section(saved.checkpoint, kind.CHECKPOINT_HYPER_PARAMS_KEY).get("name"))
    parts = _typed_parts(config, "data")
    from_files = saved.data_arguments(kind, name, typed - parts.keys())
    _merge_typed_parts(options, from_files, parts)
    if "classes" in checks.arguments_of(kind) and "classes" not in typed:
        from_files["classes"] = saved.classes or None
    return options, from_files


def build_model(
    config: Config, data: StokerDataModule, saved: SavedRun | None = None, *, resumes: bool = False
) -> LightningModule:
    """The model of the config, or of the `saved` run under the options that were typed.

    One that has `num_classes`, `image_shape`, `task`, `target_scale`, `anchors` or `keep_head` and leaves them null
    takes them from the data.
    """
    options, from_files = _saved_model(config, saved) if saved else (dict(config["model"]), {})
    options = _for_own_class(config, options)
    has_weights = resumes or saved is not None
    if saved is None and _is_unset(options, "keep_head"):
        pretrained = options["pretrained"] and _has_imagenet_head(pretrained_config(options["name"]))
        options["keep_head"] = pretrained and data.num_classes == 1000 and data.class_names == imagenet1k()
    if config["mode"] != "fit" and not has_weights and not (options.get("pretrained") and options.get("keep_head")):
        lacks_head = options.get("pretrained") and "keep_head" in options
        head = ", and a pretrained head fits ImageNet's classes only" if lacks_head else ""
        raise ConfigError(f"mode={config['mode']} needs trained weights{head}. Set ckpt_path to a checkpoint.")
    _check_task(get_object(options["_target_"]), data)
    init_from = options.pop("init_from", None)
    if (
        options["_target_"].startswith("stoker.")
        and options.get("pretrained")
        and (saved or ((_is_ssd(options) or _is_torchvisions(options)) and (resumes or init_from)))
    ):
        options["pretrained"] = False  # its weights would be replaced
    unset = [key for key in options if options[key] is None and key not in from_files]
    from_data = {key: value for key in unset if (value := _from_data(key, data)) is not None}
    model = _construct(options, from_data | from_files)
    if init_from is not None and not has_weights:
        checkpoint = AtomicCheckpointIO.for_config(config).load_named("model.init_from", init_from)
        take_weights(model, section(checkpoint, "state_dict"), data.num_classes)
    if (
        saved
        and isinstance(model, Classifier | SSD | Detector | Segmenter)
        and saved.classes
        and saved.classes != data.class_names
    ):
        raise ResumeError(
            f"The checkpoint's classes are not those of this data: it has {saved.classes[:3]}, and the data "
            f"{data.class_names[:3]}, to begin with.\nLeave the data options unset to use the run's own."
        )
    return model


def _for_own_class(config: Config, options: Config) -> Config:
    """A class that `model._target_` names gets what the user has set, and none of the replaced model's keys."""
    typed = _typed(config, "model")
    try:
        kind = get_object(options["_target_"])
    except ImportError as error:
        raise ConfigError(
            f"Cannot import the model {options['_target_']}: {error.__cause__ or error}.\n"
            "Name it as MODULE.CLASS, with the module installed or in the working folder."
        ) from None
    if "_target_" not in typed or not isinstance(kind, type) or issubclass(kind, StokerModule):
        return options
    if not issubclass(kind, LightningModule):
        raise ConfigError(f"{options['_target_']} is no LightningModule.\nDerive it from lightning.LightningModule.")
    parameters = inspect.signature(kind).parameters
    own = {key: options[key] for key in typed if key in options}
    if not any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
        unknown = {key: None for key in own if key not in (*parameters, "init_from") and not key.startswith("_")}
        checks.no_others(unknown, kind.__name__, kind)
    return dict.fromkeys(parameters.keys() & {"num_classes", "image_shape"}) | own


def _check_task(kind: object, data: StokerDataModule) -> None:
    if not (isinstance(kind, type) and issubclass(kind, StokerModule)) or data.task_name in kind.tasks:
        return
    if data.task_name != "unlabelled" or not {"detection", "segmentation"}.isdisjoint(kind.tasks):
        raise ConfigError(
            "model=ssd and model=detector go with data that has boxes, model=segmenter with masks, and the other "
            "models with data that has neither."
        )
    advice = data.contents.dataset.advice_without_train()
    raise ConfigError(f"These images have no labels, which {kind.__name__} needs.\n{advice}")


def _from_data(key: str, data: StokerDataModule) -> object:
    """The value of a model's argument that follows the data, or None."""
    if key == "num_classes":
        return data.num_classes
    if key == "image_shape":
        return [data.channels, *data.resolution]
    if key == "keep_head":
        return False
    return data.contents.task.model_argument(key, partial(data.contents.samples, "train"))


def _saved_model(config: Config, saved: SavedRun) -> tuple[Config, Config]:
    """The options that stay the config's, and those that the checkpoint gives."""
    options, typed = dict(config["model"]), _typed(config, "model")
    is_chosen = "model" in config["typed"] or "_target_" in typed
    if saved.model is None and not is_chosen and "experiment" not in config["typed"]:
        raise ResumeError("The checkpoint's model is not one of Stoker's own.\nRepeat its run's model options.")
    if saved.model and not is_chosen:
        follow_data = checks.arguments_of(saved.model) & {"image_shape", "anchors"}
        own = {key: options[key] for key in typed if key in options}
        options = {"_target_": f"stoker.models.{saved.model.__name__}"} | dict.fromkeys(follow_data) | own
    parts = _typed_parts(config, "model")
    from_files = saved.model_arguments(get_object(options["_target_"]), typed - parts.keys())
    _merge_typed_parts(options, from_files, parts)
    return options, from_files


def _construct(options: Config, from_files: Config) -> Any:
    """Hydra builds what the config holds, and the rest is handed to the constructor as it is."""
    own = {key: value for key, value in options.items() if key not in from_files}
    return instantiate(own, _convert_="all", _partial_=True)(**from_files)


def _typed(config: Config, group: str) -> set[str]:
    """The options of a group that the user has set."""
    return {key.split(".")[1] for key in config["typed"] if key.startswith(f"{group}.")}


def _typed_parts(config: Config, group: str) -> dict[str, set[str]]:
    """For the options that are mappings of plain values, the entries that the user has set one by one."""
    parts: dict[str, set[str]] = {}
    for head, option, entry in (key.split(".") for key in config["typed"] if key.count(".") == 2):
        if head == group and option in ("output", "device_batches", "data_config", "arguments"):
            parts.setdefault(option, set()).add(entry)
    return parts


def _merge_typed_parts(options: Config, from_files: Config, parts: dict[str, set[str]]) -> None:
    for option, entries in parts.items():
        saved = from_files.pop(option, None) or {}
        saved = saved if isinstance(saved, dict) else vars(saved)
        from_files[option] = saved | {entry: options[option][entry] for entry in entries if entry in options[option]}


def _names_its_class(config: Config, group: str) -> bool:
    """Whether the user has chosen the group's class, directly or through an experiment."""
    return not {group, "experiment", f"{group}._target_"}.isdisjoint(config["typed"])


def _is_unset(options: Config, key: str) -> bool:
    return key in options and options[key] is None


def _is_ssd(model: Config) -> bool:
    return model["_target_"] == "stoker.models.SSD"


def _is_torchvisions(model: Config) -> bool:
    return model["_target_"] in ("stoker.models.Detector", "stoker.models.Segmenter")


def _has_imagenet_head(weights: Config) -> bool:
    return weights.get("num_classes") == 1000 and not weights.get("label_names")
