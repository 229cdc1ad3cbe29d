"""A user's own transform and model, for the command line to name. Subprocesses find them through PYTHONPATH."""

from stoker.models import ResNet9Classifier
from stoker.transforms import PixelTransform


class Unchanged(PixelTransform):
    def apply(self, images, draws):
        return images


class Counting(ResNet9Classifier):
    """Logs the epoch under names of its own."""

    def on_validation_epoch_end(self):
        self.log_dict(dict.fromkeys(("val/mae", "val/oddity", "val_f1"), float(self.current_epoch)))


class LeftInEvalMode(ResNet9Classifier):
    def setup(self, stage):
        self.network.eval()
