"""Lay out images with captions and boxes on one sheet."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

SIDE, GAP, LINE = 160, 8, 16


class Cell(NamedTuple):
    """uint8 H x W x 3 `pixels`, with the parts of an `Overlay`."""

    pixels: np.ndarray
    caption: str
    boxes: Sequence[tuple[list[float], int, str]]
    colours: np.ndarray | None


def draw_sheet(columns: dict[str, list[Cell]]) -> Image.Image:
    """Each column is under its title."""
    font, rows = ImageFont.load_default(12), len(next(iter(columns.values())))
    pitch = SIDE + GAP + LINE * (1 + any("\n" in cell.caption for cells in columns.values() for cell in cells))
    size = GAP + len(columns) * (SIDE + GAP), GAP + LINE + rows * pitch
    sheet = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(sheet)
    for column, (title, cells) in enumerate(columns.items()):
        x = GAP + column * (SIDE + GAP)
        pen.text((x, GAP), title, "black", font)
        for row, cell in enumerate(cells):
            y, picture = GAP + LINE + row * pitch, _picture(cell, font)
            sheet.paste(picture, (x, y))
            for line, text in enumerate(cell.caption.split("\n", 1)):
                pen.text((x, y + picture.height + 1 + line * LINE), _shortened(text, font), "black", font)
    return sheet


def _picture(cell: Cell, font: Any) -> Image.Image:
    image = Image.fromarray(np.ascontiguousarray(cell.pixels))
    scale = SIDE / max(image.size)
    width, height = (max(round(side * scale), 1) for side in image.size)
    # A small image is shown with its own pixels, not smoothed.
    image = image.resize((width, height), Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.BICUBIC)
    if cell.colours is not None:
        image = _tinted(image, cell.colours)
    pen = ImageDraw.Draw(image)
    for (left, top, right, bottom), number, name in cell.boxes:
        colour = _colour(number)
        x, y = left * (width - 1), top * (height - 1)
        pen.rectangle((x, y, right * (width - 1), bottom * (height - 1)), outline=colour)
        place = min(x + 2, max(width - font.getlength(name := _shortened(name, font)), 0)), max(y - 13, 0)
        pen.text(place, name, colour, font, stroke_width=1, stroke_fill="black")
    return image


def _colour(number: int) -> tuple[int, ...]:
    return ImageColor.getrgb(f"hsv({number * 137 % 360},60%,100%)")


def _tinted(image: Image.Image, colours: np.ndarray) -> Image.Image:
    numbers = np.asarray(Image.fromarray(colours.astype(np.int32)).resize(image.size, Image.Resampling.NEAREST))
    pixels = np.array(image)
    for number in np.unique(numbers[numbers >= 0]).tolist():
        pixels[numbers == number] = pixels[numbers == number] // 2 + np.array(_colour(number)) // 2
    return Image.fromarray(pixels)


def _shortened(text: str, font: Any) -> str:
    text = " ".join(text.encode(errors="replace").decode().split())[:80]
    while font.getlength(text) > SIDE:
        text = text[:-4] + "..."
    return text
