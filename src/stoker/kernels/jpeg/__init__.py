"""A decoder for the usual baseline JPEGs, which decodes only a box of each, and gives libjpeg-turbo's pixels.

Most of a JPEG's time goes to Huffman codes, each of which must wait for the one before. The codes of different images
do not wait for each other, so four lanes each decode one image, a symbol at a time in turn.

The decoder refuses whatever is unusual or looks damaged, and the caller then asks a library. It runs on strangers'
files with no bounds checks, so each module says why it stays within its arrays.

An MCU is JPEG's unit of 8 or 16 pixels a side, with the blocks of all components. A run is up to 16 MCUs in a row.
"""
