"""Packs: a dataset's images in a few large files, from which a crop is read without the rest."""
