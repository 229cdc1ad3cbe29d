"""Boxes in COCO's JSON, as COCO and the labelling tools lay them out."""
