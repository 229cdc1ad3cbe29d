"""Generated JPEGs, and Stoker's own decoder with no library behind it."""

import io

import numpy as np
from PIL import Image, ImageOps

from stoker.images.decoding import ORIENTATION_TAG, Decoding
from stoker.images.groups import JpegGroup
from stoker.images.rendering import Painting, Rendering
from stoker.plans import Plan
from stoker.stores.bundles import Bundle
from stoker.stores.packs.format import RECORD, Encoding
from support import photo_like, to_pillow


def random_jpeg(generator, largest=150):
    """Of any size, content, quality, subsampling, tables, restart interval and orientation that Pillow can write."""
    height, width = generator.integers(5, generator.choice([20, largest]), 2)
    pixels = photo_like(height, width, generator.integers(1000))
    if generator.random() < 0.3:
        pixels = generator.choice(np.array([0, 255], np.uint8), pixels.shape)
    image, exif, contents = to_pillow(pixels), Image.Exif(), io.BytesIO()
    exif[ORIENTATION_TAG] = int(generator.choice([1, generator.integers(1, 9)]))
    options = {
        "quality": int(generator.choice([1, 30, 75, 95, 100])),
        "subsampling": int(generator.integers(3)),
        "optimize": generator.random() < 0.5 and pixels.size < 30_000,  # Pillow's buffer is too small for more noise
        "restart_marker_blocks": int(generator.choice([0, 0, 1, 5, 40])),
    }
    image.convert("L" if generator.random() < 0.2 else "RGB").save(contents, "JPEG", exif=exif, **options)
    return contents.getvalue()


def by_pillow(contents, top, left, size):
    """3 x `size`, and black where the window leaves the image."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(contents))).convert("RGB")
    return np.asarray(image.crop(tuple(map(int, (left, top, left + size[1], top + size[0]))))).transpose(2, 0, 1)


def records_of(files):
    """The rows that a pack would have for these files as indexed JPEGs."""
    records = np.zeros(len(files), RECORD)
    for record, image in zip(records, (Image.open(io.BytesIO(each)) for each in files), strict=True):
        record["encoding"], record["height"], record["width"] = Encoding.CUTTABLE, image.height, image.width
        record["orientation"] = image.getexif().get(ORIENTATION_TAG, 1)
    return records


def decoded_windows(files, size, generator, records=None):
    """For each file, None if the decoder refuses it, or the top, the left and the pixels of a random window."""
    group = JpegGroup(Bundle.of(files)._replace(packed=records), Decoding(max_pixels=10**6))
    plan = Plan.whole(np.where(group.is_covered[:, None], group.sizes, 1))
    plan.top, plan.left = generator.integers(np.maximum(plan.sizes - size, 0) + 1).T
    plan.height[:], plan.width[:] = size
    out = np.empty((len(files), 3, *size), np.uint8)
    done = group.render(slice(None), Rendering(Painting(plan, out)))
    return [window if is_done else None for is_done, window in zip(done, zip(plan.top, plan.left, out))]  # noqa: B905


def damaged(contents, generator):
    """With a few bytes changed, dropped or repeated, as often in the header as in the scan."""
    changed = bytearray(contents)
    for _ in range(generator.integers(1, 4)):
        at, kind = generator.integers(min(len(changed), generator.choice([700, 10**9]))), generator.integers(6)
        if kind < 2:
            changed[at] ^= 1 << generator.integers(8)
        elif kind < 4:
            changed[at] = generator.choice([0, 1, 0xFF, generator.integers(256)])
        elif kind == 4:
            del changed[at + 1 : at + 1 + generator.integers(20)]
        else:
            changed[at:at] = changed[at : at + generator.integers(20)]
    return bytes(changed)
