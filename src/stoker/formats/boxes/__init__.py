"""Boxes in COCO's JSON, YOLO's text files, Pascal VOC's XML, tables and Hugging Face's shards."""
