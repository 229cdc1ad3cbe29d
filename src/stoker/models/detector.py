"""torchvision's detectors, by name."""

from collections import OrderedDict, defaultdict
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from stoker import checks
from stoker.detection import Found, place
from stoker.errors import ConfigError
from stoker.models.base import StokerModule, model_input, validated_split
from stoker.models.optimization import Optimization
from stoker.models.timm_models import check_is_built_in, create_pyramid_backbone
from stoker.models.torchvision_models import checked_arguments, create_model

FAMILIES = {"fcos": "FCOS", "retinanet": "RetinaNet", "faster_rcnn": "FasterRCNN", "mask_rcnn": "MaskRCNN"}


class Detector(StokerModule):
    """Logs COCO's scores under `val/` and `test/`. It needs a `DetectionDataModule`, which does all the resizing.

    Args:
        num_classes: not counting the background.
        name: one of torchvision's, such as `fasterrcnn_resnet50_fpn_v2`. Or `fcos`, `retinanet`, `faster_rcnn` or
            `mask_rcnn`, which are built on `backbone`.
        backbone: a convolutional timm model, for those four.
        pretrained: whether the backbone starts from ImageNet's weights.
        width: of the feature pyramid on `backbone`.
        arguments: more for torchvision's constructor.
        optimization: the arguments of `Optimization`.
    """

    tasks = ("detection",)
    # Where the weights that depend on the classes are.
    class_head = (
        "network.head.classification_head.",
        "network.roi_heads.box_predictor.",
        "network.roi_heads.mask_predictor.",
    )

    def __init__(
        self,
        num_classes: int,
        name: str = "fcos",
        backbone: str = "resnet50",
        pretrained: bool = False,
        width: int = 256,
        arguments: dict[str, Any] | None = None,
        **optimization: Any,
    ) -> None:
        from torchvision.models import detection

        super().__init__()
        self.save_hyperparameters()
        options = {"num_classes": checks.integer("num_classes", num_classes, 1) + 1, **(arguments or {})}
        if name in FAMILIES:
            self.network = _on_backbone(
                name, _Pyramid(backbone, pretrained, checks.integer("width", width, 1)), options
            )
        else:
            self.network = create_model(name, detection, pretrained, options, FAMILIES)
        if self.network.transform.fixed_size is None:  # which SSD has
            self.network.transform.resize = _unresized
        self.optimization = Optimization.for_model(self, optimization)
        self._seen: dict[str, list[Found]] = defaultdict(list)

    @classmethod
    def saved_arguments(cls, checkpoint: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
        arguments = checked_arguments(super().saved_arguments(checkpoint, given))
        check_is_built_in("backbone", arguments)
        return arguments

    def forward(self, images: list[Tensor], targets: list[dict[str, Tensor]] | None = None) -> Any:
        return self.network(images, targets)

    def on_fit_start(self) -> None:
        data = self._data()
        if data.target_format != "xyxy" or data.normalize != "none":
            raise ConfigError("torchvision's detectors need target_format=xyxy and normalize=none.")
        if getattr(getattr(self.network, "roi_heads", None), "mask_head", None) and not data.masks:
            raise ConfigError("This detector learns masks too. Set data.masks=true.")

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        loss = torch.stack(list(self(self._images(batch), batch.targets).values())).sum()
        self.log_loss("train/loss", loss, len(batch.targets))
        return loss

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._seen[validated_split(self.trainer, dataloader_idx)].append(self.predict_step(batch))

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self._seen["test"].append(self.predict_step(batch))

    def predict_step(self, batch: Any, batch_idx: int = 0) -> Found:
        """Images of several sizes go one by one, as padding would make a result depend on the rest of its batch."""
        images = self._images(batch)
        if len({image.shape for image in images}) == 1:
            return place(self(images), batch.targets)
        return place([self([image])[0] for image in images], batch.targets)

    def on_validation_epoch_start(self) -> None:
        self._seen.clear()  # of a pass that was interrupted

    on_test_epoch_start = on_validation_epoch_start

    def on_validation_epoch_end(self) -> None:
        while self._seen:
            split, found = self._seen.popitem()
            self.log_scores(split, self._data().score(found, split=split), "map")

    on_test_epoch_end = on_validation_epoch_end

    def configure_optimizers(self) -> Any:
        return self.optimization.for_trainer((each for each in self.parameters() if each.requires_grad), self.trainer)

    def _data(self) -> Any:
        data = getattr(self.trainer, "datamodule", None)
        if not hasattr(data, "target_format"):
            raise ConfigError("This detector is scored by its DataModule. Use data=detection.")
        return data

    def _images(self, batch: Any) -> list[Tensor]:
        """Without their padding."""
        images = model_input(self, batch.images).to(self.dtype)
        sizes = (target["size"].tolist() for target in batch.targets)
        return [image[:, :height, :width] for image, (height, width) in zip(images, sizes, strict=True)]


def _unresized(image: Tensor, target: Any = None) -> tuple[Tensor, Any]:
    return image, target


class _Pyramid(nn.Module):
    """A timm model's features from an eighth of the resolution down, under a feature pyramid."""

    def __init__(self, name: str, pretrained: bool, width: int) -> None:
        from torchvision.ops import FeaturePyramidNetwork

        super().__init__()
        self.body = create_pyramid_backbone(name, checks.flag("pretrained", pretrained), finest=8)
        self.pyramid = FeaturePyramidNetwork(self.body.feature_info.channels(), width)
        self.out_channels, self.strides = width, self.body.feature_info.reduction()

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return self.pyramid(OrderedDict((str(level), each) for level, each in enumerate(self.body(images))))


def _on_backbone(family: str, backbone: _Pyramid, options: dict[str, Any]) -> Any:
    from torchvision.models import detection
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    sizes: list[tuple[int, ...]]
    ratios: list[tuple[float, ...]]
    if family == "fcos":
        sizes, ratios = [(stride,) for stride in backbone.strides], [(1.0,)]
    else:
        sizes, ratios = [(3 * stride, 6 * stride) for stride in backbone.strides], [(0.5, 1.0, 2.0)]
    anchors = {
        "rpn_anchor_generator" if family.endswith("rcnn") else "anchor_generator": AnchorGenerator(
            sizes, ratios * len(sizes)
        )
    }
    return getattr(detection, FAMILIES[family])(backbone, **anchors, **options)
