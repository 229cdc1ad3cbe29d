"""Stoker's groups in your own Hydra app: `python examples/hydra_app/app.py aug=cutout strategy=cpu`."""

import hydra
import lightning
from hydra.utils import instantiate
from omegaconf import DictConfig

import stoker.npu  # noqa: F401 (registers the names that strategy=npu and ddp_npu use)


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(config: DictConfig) -> None:
    lightning.seed_everything(config.seed)
    data = instantiate(config.data)
    model = instantiate(config.model, num_classes=data.num_classes)
    trainer = lightning.Trainer(max_epochs=config.epochs, **config.strategy)
    trainer.fit(model, datamodule=data)
    (scores,) = trainer.test(model, datamodule=data, verbose=False)
    print(f"accuracy {scores['test/acc']:.3f}")


if __name__ == "__main__":
    main()
