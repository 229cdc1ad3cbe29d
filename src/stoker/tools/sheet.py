"""Lay out images with captions and boxes on one sheet."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

SIDE, GAP, LINE = 160, 8, 16
CELLS_IN_ROW, SQUARE = 6, 36


class Cell(NamedTuple):
    """uint8 H x W x 3 `pixels`, with the parts of an `Overlay`."""

    pixels: np.ndarray
    caption: str
    boxes: Sequence[tuple[list[float], int, str]]
    colours: np.ndarray | None


def draw_sheet(columns: dict[str, list[Cell]]) -> Image.Image:
    """Each column is under its title."""
    font, rows = ImageFont.load_default(12), len(next(iter(columns.values())))
    pitch = SIDE + GAP + LINE * max((len(_lines(cell)) for cells in columns.values() for cell in cells), default=0)
    size = GAP + len(columns) * (SIDE + GAP), GAP + LINE + rows * pitch
    sheet = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(sheet)
    for column, (title, cells) in enumerate(columns.items()):
        x = GAP + column * (SIDE + GAP)
        pen.text((x, GAP), title.strip(), "black", font)
        for row, cell in enumerate(cells):
            y, picture = GAP + LINE + row * pitch, _picture(cell, font)
            sheet.paste(picture, (x, y))
            for line, text in enumerate(_lines(cell)):
                pen.text((x, y + picture.height + 1 + line * LINE), _shortened(text, font), "black", font)
    return sheet


def draw_rows(cells: list[Cell], title: str) -> Image.Image:
    """In the order in which text is read."""
    titles = [title, *(" " * blanks for blanks in range(1, min(CELLS_IN_ROW, len(cells))))]
    return draw_sheet({each: cells[column::CELLS_IN_ROW] for column, each in enumerate(titles)})


def draw_matrix(names: Sequence[str], counts: np.ndarray) -> Image.Image:
    """A confusion matrix with a row for each true class, shaded by the share of that row."""
    font = ImageFont.load_default(12)
    labels = [_shortened(name, font) for name in names]
    margin = 2 * GAP + int(max(map(font.getlength, [*labels, "predicted"])))
    strip = Image.new("RGB", (margin, SQUARE * len(names)), "white")
    for row, label in enumerate(labels):
        ImageDraw.Draw(strip).text((GAP, (row + 0.5) * SQUARE), label, "black", font, anchor="lm")
    picture = Image.new("RGB", (margin + strip.height + GAP,) * 2, "white")
    picture.paste(strip, (0, margin))
    picture.paste(strip.rotate(90, expand=True), (margin, 0))
    pen, shares = ImageDraw.Draw(picture), counts / np.maximum(counts.sum(1, keepdims=True), 1)
    pen.text((margin - GAP, GAP), "predicted", "grey", font, anchor="ra")
    pen.text((GAP, margin - LINE), "true", "grey", font)
    for (row, column), count in np.ndenumerate(counts):
        x, y, depth = margin + column * SQUARE, margin + row * SQUARE, shares[row, column] ** 0.5
        shade = f"hsl({130 if row == column else 10},60%,{round(97 - 45 * depth)}%)"
        pen.rectangle((x, y, x + SQUARE - 2, y + SQUARE - 2), shade)
        pen.text((x + SQUARE / 2, y + SQUARE / 2), str(count or ""), "black", font, anchor="mm")
    return picture


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    """No larger than it will be drawn, so that many photos can be held."""
    image = Image.fromarray(np.ascontiguousarray(pixels))
    image.thumbnail((SIDE, SIDE))
    return np.asarray(image)


def _lines(cell: Cell) -> list[str]:
    return cell.caption.split("\n", 2)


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
