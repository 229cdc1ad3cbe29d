import json

import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from scenes import SSD_TINY, scenes, write_images, write_json
from support import assert_same_weights, metrics_of, weights_of

LEARNT = (*SSD_TINY, "trainer.max_epochs=25", "trainer.check_val_every_n_epoch=25", "data.jitter=false")


@pytest.mark.slow
def test_a_detector_learns_and_scores_the_same_everywhere(stoker, coco):
    options = (*LEARNT, f"data.root={coco.root}")
    fitted = stoker("train", *options)
    scores, best = metrics_of(fitted), f"ckpt_path={fitted}/checkpoints/best.ckpt"
    assert scores["val/map50"] > 0.4
    assert sum(scores[f"val/ap/{name}"] for name in ("green", "röd", "blue")) / 3 == pytest.approx(scores["val/map"])
    for ranks in (2, 3):
        on_ranks = stoker("train", *options, best, "mode=validate", "strategy=ddp_cpu", f"trainer.devices={ranks}")
        assert metrics_of(on_ranks) == scores

    truth = COCO(coco.root / "annotations/instances_val2017.json")
    results = stoker("train", *options, best, "mode=predict") / "predictions.json"
    evaluation = COCOeval(truth, truth.loadRes(str(results)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(scores["val/map"], abs=1e-6)

    alone = stoker("train", *LEARNT, best, "mode=predict", f"data.unlabelled={coco.root}/val2017") / "predictions.json"
    found = [[(each["file_name"], each["bbox"]) for each in json.loads(path.read_text())] for path in (results, alone)]
    assert sorted(found[0]) == sorted(found[1])


def test_a_resumed_run_equals_an_unbroken_one(stoker, coco):
    options = (*SSD_TINY, f"data.root={coco.root}", "trainer.max_epochs=2", "model.schedule=constant", "model.warmup=0")
    stopped = stoker("train", *options, "trainer.max_steps=4")
    assert_same_weights(
        stoker("train", *options, f"ckpt_path={stopped}/checkpoints/last.ckpt"), stoker("train", *options)
    )


def test_init_from_fine_tunes_on_other_classes(stoker, coco, tmp_path):
    first, contents = stoker("train", *SSD_TINY, f"data.root={coco.root}"), scenes(8)
    write_images(tmp_path / "mine/images", contents)
    write_json(
        tmp_path / "mine/result.json", contents | {"categories": [*contents["categories"], {"id": 1, "name": "x"}]}
    )
    options = (
        "data.root=mine",
        "data.val_size=2",
        "model.lr=0",
        "seed=1",
        f"model.init_from={first}/checkpoints/last.ckpt",
    )
    before, after = weights_of(first), weights_of(stoker("train", *SSD_TINY, *options))
    assert torch.equal(before["network.box_heads.0.weight"], after["network.box_heads.0.weight"])
    assert len(after["network.class_heads.0.bias"]) == 4 * 5


@pytest.mark.parametrize(("target", "status", "epochs"), [(0.99, "aborted", 4), (0.0, "success", 2)])
def test_the_mlperf_log_and_schedule(stoker, coco, target, status, epochs):
    small = ("model.backbone=test_resnet", "model.pretrained=false", "model.width=8", "data.image_size=32")
    options = (
        "data.batch_size=4",
        "trainer.max_epochs=4",
        "trainer.check_val_every_n_epoch=2",
        "model.decay_epochs=[1,3]",
    )
    folder = stoker(
        "train",
        "experiment=mlperf_ssd",
        f"data.root={coco.root}",
        *small,
        *options,
        f"trainer.callbacks.mlperf.target={target}",
    )
    events = [json.loads(line.removeprefix(":::MLLOG ")) for line in (folder / "mlperf.log").read_text().splitlines()]
    values = {event["key"]: event["value"] for event in events}
    block = ["block_start", *["epoch_start", "epoch_stop"] * 2, "eval_start", "eval_stop", "block_stop"]
    intervals = [event["key"] for event in events if event["event_type"] != "POINT_IN_TIME"]
    assert intervals == ["init_start", "init_stop", "run_start", *block * (epochs // 2), "run_stop"]
    assert events[-1]["metadata"]["status"] == status
    assert [values[key] for key in ("train_samples", "eval_samples", "global_batch_size")] == [11, 6, 4]
    (group,) = torch.load(folder / "checkpoints/last.ckpt", weights_only=True)["optimizer_states"][0]["param_groups"]
    assert values["opt_base_learning_rate"] == pytest.approx(2.5e-3 / 8)
    assert (group["lr"], group["nesterov"]) == (pytest.approx(2.5e-3 / 8 * 0.1 ** (epochs // 2)), False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("data=demo", "model=ssd_small"), "data that has boxes"),
        (("data=coco", "model=resnet9", "data.root=ROOT"), "data that has boxes"),
        ((*SSD_TINY, "data.root=ROOT", "data.match=false"), "match=true"),
        (("data=coco",), "There is no"),
    ],
)
def test_mismatches_are_short_errors(stoker, coco, options, message):
    with pytest.raises(SystemExit, match=message):
        stoker("train", *(option.replace("ROOT", str(coco.root)) for option in options))
