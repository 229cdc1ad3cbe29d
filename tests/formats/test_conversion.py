"""A batch never holds a pixel that Pillow would not give, nor a picture that conversion has ruined."""

import io
import os

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from stoker import ImageNetDataModule, StokerError, check, pack
from stoker.errors import BadImageError
from stoker.images.decoding import Decoding, ImageFile
from support import joined, photo_like, to_pillow, write_photos

RAMP = np.arange(256, dtype=np.uint16).reshape(16, 16)
STROKE = np.zeros((16, 16), np.uint8)
STROKE[6:9] = 255


def jpeg(**options):
    file = io.BytesIO()
    to_pillow(photo_like(64, 48)).save(file, "JPEG", **options)
    return bytearray(file.getvalue())


def pixels(root, **options):
    """N x 16 x 16 x 3, of the train split."""
    data = ImageNetDataModule(root, 16, scale=1, dtype="uint8", **options)
    return joined(data.train_eval_dataloader())[0].permute(0, 2, 3, 1).numpy()


def place(root, name):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    return root / name


@settings(max_examples=600)
@given(
    st.sampled_from([{}, {"progressive": True}, {"restart_marker_blocks": 2}, {"subsampling": 0}]),
    st.lists(
        st.tuples(st.floats(0, 1), st.sampled_from([b"\xff\x41", b"\xff\xd9", b"\xff\xd3", b"\0" * 9, b"\x5a"])),
        min_size=1,
        max_size=3,
    ),
    st.integers(1, 64),
)
def test_a_damaged_jpeg_gives_pillows_pixels_or_an_error(options, damage, rows):
    contents = jpeg(**options)
    scan = contents.index(b"\xff\xda") + 14
    for share, junk in damage:
        at = scan + int(share * (len(contents) - scan - 12))
        contents[at : at + len(junk)] = junk
    image = ImageFile(contents, Decoding(exif_orientation=True, max_pixels=10**6))
    try:
        expected = np.asarray(Image.open(io.BytesIO(contents)))
    except OSError:
        with pytest.raises(BadImageError):
            image.whole()
    else:
        np.testing.assert_array_equal(image.piece((0, 0, rows, 48)).pixels[:rows], expected[:rows])


def test_check_reports_a_jpeg_whose_pixels_are_partly_made_up(tmp_path):
    contents = jpeg()
    (write_photos(tmp_path, {"a": 1, "b": 1}) / "a/cut.jpg").write_bytes(contents[:-200] + contents[-2:])
    report = check(ImageNetDataModule(tmp_path))
    assert list(report.splits["train"].damaged) == ["a/cut.jpg"]
    assert "made-up pixels" in report.warnings[0]


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("grey.png", imagecodecs.png_encode),
        ("grey.tif", imagecodecs.tiff_encode),
        ("wide.tif", lambda levels: imagecodecs.tiff_encode(levels.astype(np.int32))),
        ("colour.png", lambda levels: imagecodecs.png_encode(np.dstack([levels] * 3))),
        ("colour.tif", lambda levels: imagecodecs.tiff_encode(np.dstack([levels] * 3), photometric="rgb")),
    ],
)
@pytest.mark.parametrize("bits", [8, 12])
def test_few_bits_in_a_deep_file_need_bit_depth(tmp_path, name, encode, bits):
    place(tmp_path, f"a/{name}").write_bytes(encode(RAMP << (bits - 8)))
    for options in ({}, {"on_bad_image": "skip"}):
        with pytest.raises(StokerError, match=rf"(?s){name}.*bit_depth={bits}"):
            pixels(tmp_path, **options)
    np.testing.assert_array_equal(pixels(tmp_path, bit_depth=bits)[0], np.dstack([RAMP] * 3))
    assert pixels(tmp_path, bit_depth=16).max() == 255 >> (16 - bits)


def test_a_dark_image_among_truly_deep_ones_keeps_its_pixels(tmp_path):
    Image.fromarray(RAMP * 16).save(place(tmp_path, "root/train/a/dark.png"))
    Image.fromarray(RAMP * 257).save(place(tmp_path, "root/val/a/bright.png"))
    for root in (tmp_path / "root", pack(ImageNetDataModule(tmp_path / "root"), tmp_path / "pack")):
        np.testing.assert_array_equal(pixels(root)[0, :, :, 0], RAMP >> 4)
        with pytest.raises(StokerError, match="Raise bit_depth to 16"):
            list(ImageNetDataModule(root, bit_depth=12).val_dataloader())


def drawing(mode):
    if mode == "P":
        image = Image.frombytes("P", (16, 16), (STROKE // 255).tobytes())
        image.putpalette([0] * 6)
        image.info["transparency"] = 0
        return image
    return Image.merge(mode, [*[Image.new("L", (16, 16))] * (len(mode) - 1), Image.fromarray(STROKE)])


@pytest.mark.parametrize(("mode", "suffix"), [("RGBA", "png"), ("LA", "png"), ("P", "png"), ("RGBA", "tif")])
def test_a_drawing_held_in_alpha_needs_a_background(tmp_path, mode, suffix):
    drawing(mode).save(place(tmp_path, f"root/a/0.{suffix}"))
    root = tmp_path / "root"
    with pytest.raises(StokerError, match="alpha=white"):
        pixels(root)
    assert "alpha=white" in str(check(ImageNetDataModule(root)))
    expected = Image.alpha_composite(Image.new("RGBA", (16, 16), "white"), drawing(mode).convert("RGBA")).convert("RGB")
    for each in (root, pack(ImageNetDataModule(root, alpha="white"), tmp_path / "pack", "raw")):
        np.testing.assert_array_equal(pixels(each, alpha="white")[0], expected)
    assert not pixels(root, alpha="drop").any()


def test_a_named_pipe_is_a_bad_image_and_not_a_hang(tmp_path):
    os.mkfifo(write_photos(tmp_path, {"a": 1}) / "a/pipe.jpg")
    with pytest.raises(StokerError, match=r"pipe\.jpg: it is a pipe"):
        pixels(tmp_path)
    assert len(pixels(tmp_path, on_bad_image="skip")) == 1
