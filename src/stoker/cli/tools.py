"""The commands other than `train`."""

import stoker
from stoker.cli.checkpoint_io import AtomicCheckpointIO
from stoker.cli.components import Config, build_data, build_model
from stoker.errors import ConfigError, DataError
from stoker.models.base import check_checkpoint_fits
from stoker.storage import saving, user_path
from stoker.tools.saved_runs import SavedRun


def prepare(config: Config) -> None:
    """Leave on disk all that a run would download, unpack, list or compile."""
    data = build_data(config)
    data.prepare_data()
    data.setup()
    next(iter(data.train_dataloader() if "train" in data.split_names else data.predict_dataloader()))
    if config["model"].get("pretrained"):
        build_model(config | {"mode": "fit"}, data)


def pack(config: Config) -> None:
    if config["pack"]["to"] is None:
        raise ConfigError("Set pack.to to the folder that the pack should go into.")
    stoker.pack(build_data(config), **config["pack"])


def check(config: Config) -> None:
    report = stoker.check(build_data(config))
    print(report, flush=True)
    if config["check"]["json"] is not None:
        with saving(user_path(config["check"]["json"])) as draft:
            draft.write_text(report.to_json())
    if report.errors:
        raise DataError("The dataset has the errors above, which would stop a run.")


def preview(config: Config) -> None:
    if config["ckpt_path"] is None:
        stoker.preview(build_data(config), **config["preview"])
    else:
        saved = SavedRun(AtomicCheckpointIO.for_config(config).load_named("ckpt_path", config["ckpt_path"]))
        data = build_data(config, saved)
        model = build_model(config, data, saved)
        check_checkpoint_fits(model, saved.checkpoint)
        model.load_state_dict(saved.checkpoint["state_dict"])
        stoker.preview(data, **config["preview"], model=model)
    print(f"The preview is in {user_path(config['preview']['to'])}")
