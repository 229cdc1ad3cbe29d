"""Base classes that work under both `lightning` and `pytorch_lightning`, each of which accepts only its own."""

from typing import TYPE_CHECKING

import lightning.pytorch
from lightning_utilities.core import rank_zero

_logger = rank_zero.log
import pytorch_lightning  # noqa: E402

rank_zero.log = _logger  # the import takes over the messages of both packages, past any level that the user has set

if TYPE_CHECKING:  # the packages are copies of each other, so one describes both
    Callback = lightning.pytorch.Callback
    DataModule = lightning.pytorch.LightningDataModule
else:

    class Callback(lightning.pytorch.Callback, pytorch_lightning.Callback):
        pass

    class DataModule(lightning.pytorch.LightningDataModule, pytorch_lightning.LightningDataModule):
        pass
