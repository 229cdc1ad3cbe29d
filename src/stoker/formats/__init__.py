"""Formats: each is a function from a root to a `Dataset`."""

from stoker.formats.dataset import Dataset, Split

__all__ = ["Dataset", "Split"]
