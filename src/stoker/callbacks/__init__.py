"""Lightning callbacks."""

from stoker.callbacks.data_wait import DataWait
from stoker.callbacks.mlperf import MLPerfLog

__all__ = ["DataWait", "MLPerfLog"]
