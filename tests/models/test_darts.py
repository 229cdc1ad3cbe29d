import json

import pytest
import torch

from stoker import CIFARDataModule, StokerError
from stoker.models import DartsClassifier, DartsSearch
from stoker.models.darts.network import Supernet
from stoker.models.darts.operations import OPERATIONS
from support import quiet_trainer


def test_each_node_keeps_its_two_strongest_edges_and_never_no_connection():
    network = Supernet(10, channels=2, layers=3, nodes=2)
    first, second, third = network._logits["normal"][1]
    with torch.no_grad():
        first[3], second[-1], third[0] = 1.0, 9.0, 2.0
    assert network.genotype()["normal"][1] == [("sep_conv_3x3", 0), ("max_pool_3x3", 2)]


@pytest.mark.parametrize("half", ["weights", "arch"])
def test_each_half_trains_its_own_parameters(cifar, tmp_path, half):
    """Changing one half's batch changes the gradient of that half's parameters."""

    def one_step(changed):
        class Search(DartsSearch):
            def on_before_batch_transfer(self, batch, dataloader_idx):
                batch[half][0].mul_(-1 if changed else 1)
                return batch

        torch.manual_seed(0)
        # The other half's rate is 0, so that it cannot pass the change on.
        model = Search(10, channels=2, layers=3, nodes=1, **{"arch_lr" if half == "weights" else "lr": 0})
        data = CIFARDataModule(cifar.root, split="search", paired=True, batch_size=4)
        trainer = quiet_trainer(max_epochs=1, limit_train_batches=1, limit_val_batches=0, default_root_dir=tmp_path)
        trainer.fit(model, data)
        groups = model.network.weight_parameters(), model.network.architecture_parameters()
        return [torch.nn.utils.parameters_to_vector(group) for group in groups]

    moved = [not torch.equal(*pair) for pair in zip(one_step(False), one_step(True), strict=True)]
    assert moved == [half == "weights", half == "arch"]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_every_operation_fits_both_cells_at_an_odd_size(operation):
    cell = [[(operation, 0), (operation, 1)], [(operation, 1), (operation, 2)]]
    model = DartsClassifier({"normal": cell, "reduce": cell}, 5, channels=3, layers=4)
    assert model(torch.zeros(2, 3, 17, 17)).shape == (2, 5)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("{", "not a valid genotype"),
        ("[]", "not a valid genotype"),
        (json.dumps({"normal": [[["skip_connect", 0]]]}), "no 'reduce' cell"),
        (json.dumps({"normal": [[["conv", 0]]]}), "'conv' is none of"),
        (json.dumps({"normal": [[["skip_connect", 2]]]}), "node 0 reads source 2"),
    ],
)
def test_a_bad_genotype_is_explained(tmp_path, contents, message):
    (tmp_path / "genotype.json").write_text(contents)
    with pytest.raises(StokerError, match=message):
        DartsClassifier(tmp_path / "genotype.json", 10)
