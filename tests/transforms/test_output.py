from itertools import product

import pytest
import torch

from stoker import ArrayDataModule, CIFARDataModule, StokerError
from stoker.transforms import Dequantize, Mixup, Normalize, Output
from support import by_id, joined, same


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.uint8])
def test_every_form_holds_the_plain_values_in_training_and_evaluation(cifar, dtype):
    plain, _ = joined(CIFARDataModule(cifar.root, dtype=dtype).train_eval_dataloader())
    for layout, pad_channel, bgr in product(("nchw", "channels_last", "nhwc"), (False, True), (False, True)):
        output = Output(layout, pad_channel, bgr)
        data = CIFARDataModule(cifar.root, dtype=dtype, output=output, geometry=False, shuffle=False, batch_size=30)
        expected = plain.flip(1) if bgr else plain
        expected = torch.cat([expected, torch.zeros_like(plain[:, :1])], 1) if pad_channel else expected
        expected = expected.permute(0, 2, 3, 1) if layout == "nhwc" else expected
        memory = torch.channels_last if layout == "channels_last" else torch.contiguous_format
        for loader in (data.train_dataloader(), data.train_eval_dataloader()):
            assert all(images.is_contiguous(memory_format=memory) for images, _ in loader)
            assert torch.equal(joined(loader)[0], expected)
        assert data.image_shape == expected.shape[1:]


def test_caffes_preprocessing(cifar):
    data = CIFARDataModule(
        cifar.root, output={"bgr": True, "value_range": 255}, normalize={"mean": [104, 117, 128], "std": 1}
    )
    assert torch.equal(
        joined(data.test_dataloader())[0], cifar.test.flip(1) - torch.tensor([104.0, 117, 128]).view(3, 1, 1)
    )


@pytest.mark.parametrize(
    ("options", "formula"),
    [
        ({"normalize": "none"}, lambda pixels: pixels / 255),
        ({"normalize": "none", "output": {"value_range": 255}}, lambda pixels: pixels),
        ({"normalize": "symmetric"}, lambda pixels: pixels / 127.5 - 1),
        (
            {"normalize": "per_image"},
            lambda pixels: torch.stack([(x - x.mean()) / x.std(correction=0) for x in pixels]),
        ),
    ],
)
def test_normalisations(cifar, options, formula):
    images, _ = joined(CIFARDataModule(cifar.root, **options).test_dataloader())
    torch.testing.assert_close(images, formula(cifar.test.float()))


@pytest.mark.parametrize("side", [3, 500])
def test_a_flat_image_standardises_to_zero(side):
    flat = torch.full((2, side, side), 201, dtype=torch.uint8)
    assert not joined(ArrayDataModule(flat, [0, 1], normalize="per_image").train_eval_dataloader())[0].any()


def test_dequantisation_is_uniform_independent_and_inside_the_range(cifar):
    def noise_of(loader):
        images = by_id(loader).double()
        assert -1 <= images.min() < images.max() < 1
        return (images + 1) * 128 - cifar.train

    data = CIFARDataModule(cifar.root, aug=Dequantize(), normalize="symmetric", geometry=False, with_ids=True)
    noise, next_epoch = noise_of(data.train_dataloader()), noise_of(data.train_dataloader())
    assert 0 < noise.min() < noise.max() < 1
    assert (noise.histc(20, 0, 1) / (noise.numel() / 20) - 1).abs().max() < 0.04
    for other in (next_epoch, *(noise.roll(1, axis) for axis in range(4))):
        assert torch.stack([noise.flatten(), other.flatten()]).corrcoef()[0, 1].abs() < 0.01


def test_dequantisation_in_evaluation_is_optional_and_repeats(cifar):
    plain, off, on = (
        CIFARDataModule(cifar.root, aug=aug).test_dataloader() for aug in (None, Dequantize(), Dequantize(True))
    )
    assert same(off, plain)
    assert not same(on, plain)
    assert same(on, on)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "uint8", "normalize": Normalize(0.5, 0.5)}, "dtype=uint8"),
        ({"dtype": "uint8", "normalize": "per_image"}, "dtype=uint8"),
        ({"dtype": "uint8", "aug": Mixup()}, "dtype=uint8"),
        ({"dtype": "uint8", "aug": Dequantize()}, "dtype=uint8"),
        ({"aug": [Dequantize(), Dequantize()]}, "only once"),
        ({"normalize": {"mean": 125, "std": 60}}, "value_range to 255"),
        ({"normalize": {"average": 1}}, "mapping with mean, std"),
        ({"output": {"value_range": 255}}, "would undo"),
        ({"output": {"layout": "hwc"}}, "nchw, channels_last, nhwc"),
        ({"output": "nhwc"}, "mapping with layout"),
        ({"preprocess_on": "gpu"}, "auto, host, device"),
    ],
)
def test_what_makes_no_sense_is_refused_at_construction(options, message):
    with pytest.raises(StokerError, match=message):
        CIFARDataModule(**options)
