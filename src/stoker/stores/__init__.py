"""Stores: each gives a dataset's images by sample id, as they are kept. They know nothing of pixels or labels."""

from stoker.stores.base import Store
from stoker.stores.files import Files

__all__ = ["Files", "Store"]
