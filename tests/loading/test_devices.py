import numpy as np
import pytest
import torch

from finishing_cases import check_device_gives_the_hosts_values, check_hooks_see_finished_batches
from stoker import CIFARDataModule, DeviceBatches, StokerError
from support import joined

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


@pytest.mark.parametrize("device", DEVICES)
def test_finishing_on_the_device_gives_the_hosts_values(cifar, device):
    check_device_gives_the_hosts_values(cifar.root, device)


@pytest.mark.parametrize("device", DEVICES)
def test_users_hooks_see_finished_batches(cifar, device):
    check_hooks_see_finished_batches(cifar.root, device, accelerator=device)


def test_a_missing_device_is_an_error(cifar):
    with pytest.raises(StokerError, match="device cuda:99 cannot be used"):
        CIFARDataModule(cifar.root).train_dataloader(device="cuda:99")


@pytest.mark.parametrize(("steps", "axes", "batches"), [(None, (4, 3), 9), (2, (4, 2, 3), 5)])
def test_device_shaped_batches_hold_the_plain_ones_and_masked_zeros(cifar, steps, axes, batches):
    shaped = CIFARDataModule(cifar.root, global_batch_size=12, device_batches=DeviceBatches(4, steps), with_ids=True)
    delivered = list(shaped.train_dataloader())
    assert len(delivered) == len(shaped.train_dataloader()) == batches
    for batch in delivered:
        assert {name: (column.shape, column.dtype) for name, column in batch.items()} == {
            "image": ((*axes, 32, 32, 3), torch.float32),
            "label": (axes, torch.int64),
            "mask": (axes, torch.bool),
            "id": (axes, torch.int64),
        }
        assert all(
            column.data_ptr() % 64 == 0 and np.from_dlpack(column).flags.c_contiguous for column in batch.values()
        )
    images, labels, mask, ids = joined(batch.values() for batch in delivered)
    expected = joined(CIFARDataModule(cifar.root, with_ids=True).train_dataloader())
    torch.testing.assert_close((images[mask].permute(0, 3, 1, 2), labels[mask], ids[mask]), expected, atol=0, rtol=0)
    assert not images[~mask].any()
    assert not labels[~mask].any()


def test_training_may_drop_the_last_batch_but_evaluation_pads_it(cifar):
    data = CIFARDataModule(cifar.root, batch_size=8, device_batches={"devices": 2}, drop_last=True)
    assert [batch["mask"].sum() for batch in data.train_dataloader()] == [16] * 6
    assert [batch["mask"].sum() for batch in data.test_dataloader()] == [16, 7]


def test_a_global_batch_that_the_devices_do_not_divide_is_refused(cifar):
    with pytest.raises(StokerError, match="among 3 devices"):
        CIFARDataModule(cifar.root, global_batch_size=128, device_batches={"devices": 3}).train_dataloader()


def test_without_shuffling_the_order_stays_and_the_draws_change(cifar):
    loader = CIFARDataModule(cifar.root, shuffle=False, with_ids=True).train_dataloader()
    first, second = joined(loader), joined(loader)
    assert first[2].tolist() == second[2].tolist() == list(range(100))
    assert not torch.equal(first[0], second[0])
