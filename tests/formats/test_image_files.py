"""Files as people have them give Pillow's pixels, or an error that names them."""

import io
import os
import struct
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

from stoker import ImageNetDataModule, StokerError
from stoker.images import jpeg
from stoker.images.decoding import Decoding, ImageFile
from support import joined, photo_like, to_pillow, write_photos

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PHOTO = to_pillow(photo_like(40, 56))


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def decoded(contents, rows=10**6, exif_orientation=True):
    image = ImageFile(bytearray(contents), Decoding(exif_orientation=exif_orientation, max_pixels=10**8))
    box = 0, 0, min(rows, image.size[0]), image.size[1]
    pixels = image.piece(box).cut(box)
    assert pixels.shape[:2] == box[2:]
    return pixels


def pillows(contents):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(contents))).convert("RGBA"))[:, :, :3]


@given(
    st.integers(1, 90),
    st.integers(1, 90),
    st.integers(1, 90),
    st.sampled_from(["RGB", "L"]),
    st.fixed_dictionaries(
        {
            "subsampling": st.sampled_from([0, 1, 2]),
            "progressive": st.booleans(),
            "restart_marker_blocks": st.integers(0, 3),
        }
    ),
)
def test_the_top_rows_of_a_jpeg_equal_pillows(height, width, rows, mode, options):
    contents = encoded(to_pillow(photo_like(height, width)).convert(mode), "JPEG", **options)
    assert jpeg.read_header(contents)[:2] == (height, width)
    np.testing.assert_array_equal(decoded(contents, rows)[:rows], pillows(contents)[:rows])


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        ("CMYK", "JPEG", {}),
        ("RGB", "JPEG", {"keep_rgb": True}),
        ("RGB", "MPO", {"save_all": True, "append_images": [PHOTO.rotate(90)]}),
        *[(mode, "PNG", {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
        ("P", "PNG", {"transparency": bytes(range(50))}),
        ("RGB", "PNG", {"transparency": (1, 2, 3)}),
        *[("RGB", kind, {}) for kind in ("WEBP", "BMP", "GIF", "TIFF", "PPM")],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_gives_pillows_rgb(mode, kind, options):
    contents = encoded(PHOTO.convert(mode), kind, **options)
    np.testing.assert_array_equal(decoded(contents), pillows(contents))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_a_16_bit_ramp_survives(kind):
    ramp = np.arange(256, dtype=np.uint16).reshape(16, 16)
    np.testing.assert_array_equal(decoded(encoded(Image.fromarray(ramp * 257), kind)), np.dstack([ramp] * 3))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_unless_switched_off(kind, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[0x010F], exif[0x0112] = "camera", orientation
    contents = encoded(PHOTO, kind, exif=exif)
    np.testing.assert_array_equal(decoded(contents, rows=3)[:3], pillows(contents)[:3])
    np.testing.assert_array_equal(decoded(contents, exif_orientation=False), Image.open(io.BytesIO(contents)))


def test_damaged_exif_and_trailing_bytes_are_passed_over_in_silence():
    contents = encoded(PHOTO, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0\xff\xffnonsense") + b"a phone's video"
    np.testing.assert_array_equal(decoded(contents), pillows(encoded(PHOTO, "JPEG")))


def claiming(kind, side):
    contents = bytearray(encoded(PHOTO, kind))
    if kind == "JPEG":
        struct.pack_into(">HH", contents, contents.index(b"\xff\xc0") + 5, side, side)
    else:
        struct.pack_into(">II", contents, 16, side, side)
        struct.pack_into(">I", contents, 29, zlib.crc32(contents[12:29]))
    return contents


def png_with_huge_text():
    text = PngImagePlugin.PngInfo()
    text.add_text("note", "x" * 3_000_000, zip=True)
    return encoded(PHOTO.convert("P"), "PNG", pnginfo=text)


BAD_FILES = {
    "the file is empty": b"",
    "none of the formats": b"<html>Not found</html>",
    "truncated": encoded(PHOTO, "JPEG", quality=95)[:-300],
    "image file is truncated": encoded(PHOTO, "PNG")[:-300],
    "too large": png_with_huge_text(),
    "more than max_pixels": claiming("JPEG", 60_000),
    "pixels": claiming("PNG", 60_000),
    "no known range": encoded(PHOTO.convert("F"), "TIFF"),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_image_stops_the_run_with_its_path(tmp_path, cause):
    (write_photos(tmp_path, {"a": 2}) / "a/bad.jpg").write_bytes(BAD_FILES[cause])
    with pytest.raises(StokerError, match=rf"(?s){tmp_path}/a/bad.jpg: .*{cause}.*on_bad_image=skip"):
        list(ImageNetDataModule(tmp_path, 16, batch_size=1).train_dataloader())


def test_skipped_images_are_counted_listed_and_capped(tmp_path, caplog):
    write_photos(tmp_path, {"a": 3, "b": 2})
    for number, contents in enumerate(BAD_FILES.values()):
        (tmp_path / f"a/bad{number}.jpg").write_bytes(contents)
    (tmp_path / "b/link.jpg").symlink_to("nowhere")

    def files(**options):
        data = ImageNetDataModule(tmp_path, 16, on_bad_image="skip", batch_size=1, with_ids=True, **options)
        data.prepare_data()
        assert len(data.train_dataloader()) == 14 - len(data.bad_images)
        return sorted(data.file_name(sample) for sample in joined(data.train_dataloader())[2])

    assert files() == ["a/0_0.jpg", "a/0_1.jpg", "a/0_2.jpg", "b/1_0.jpg", "b/1_1.jpg"]
    assert caplog.text.count("Skipping 9 of the train images") == 1
    assert f"{tmp_path}/a/bad0.jpg: the file is empty" in caplog.text
    with pytest.raises(StokerError, match="more than max_bad_images=8"):
        files(max_bad_images=8)
    PHOTO.save(tmp_path / "a/bad0.jpg")
    assert "a/bad0.jpg" in files()


def test_names_links_and_litter(tmp_path):
    root = tmp_path / "root"
    names = ["a/PNG inside.JPEG", "a/deep/er/фото.JpG", "b/猫 (1).png", os.fsdecode(b"b/latin\xe9.jpeg")]
    for name in [
        *names,
        "a/._litter.jpg",
        "a/.DS_Store",
        "a/notes.txt",
        ".ipynb_checkpoints/x.jpg",
        "__MACOSX/a/x.jpg",
    ]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        PHOTO.save(root / name, "PNG")
    (root / "c").symlink_to(write_photos(tmp_path / "elsewhere", {"c": 0}) / "c")
    (root / "c/link.jpg").symlink_to(root / names[0])
    (root / "a/loop").symlink_to(root)
    data = ImageNetDataModule(root, 16, with_ids=True)
    images, labels, ids = joined(data.train_eval_dataloader())
    assert data.class_names == ["a", "b", "c"]
    assert {data.file_name(sample): label for sample, label in zip(ids, labels.tolist(), strict=True)} == dict(
        zip([*names, "c/link.jpg"], [0, 0, 1, 1, 2], strict=True)
    )
    assert torch.equal(images, images[:1].expand_as(images))
