"""Lightning callbacks."""

from stoker.callbacks.mlperf import MLPerfLog

__all__ = ["MLPerfLog"]
