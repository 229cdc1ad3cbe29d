"""The manual's examples run, its links lead somewhere, and its tables have the defaults of the code."""

import re
import runpy
import shlex
import shutil
import subprocess

import pytest
import yaml
from PIL import Image

from downloads import write_table, write_webdataset
from scenes import write_coco, write_masks
from support import REPOSITORY, composed, write_cifar, write_photos

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
BLOCK = re.compile(r"(?:<!-- (?P<note>[^\n]*) -->\n)?```(?P<language>sh|python)\n(?P<code>.*?)```", re.DOTALL)
BRIEF = ["trainer.max_epochs=1", "trainer.limit_train_batches=1", "trainer.limit_val_batches=1"]
BRIEF += ["trainer.limit_test_batches=1", "trainer.check_val_every_n_epoch=1", "trainer.num_sanity_val_steps=0"]


def write_samples(folder):
    """What the examples call their data."""
    write_photos(folder / "photos", {"cat": 10, "dog": 10})
    write_coco(folder / "export")
    write_masks(folder / "scenes")
    write_masks(folder / "cracks", save=lambda mask: Image.fromarray(mask * 80))
    write_table(folder / "leaves")
    write_webdataset(folder / "shards")
    write_cifar(folder / "data")


def made_brief(words):
    """The same command with a step or two of small batches, and with no weights to download."""
    if words[0] != "train" or any(word.startswith("mode=") for word in words):
        return words
    config = composed(*(word for word in words[1:] if re.match(r"(data|model|experiment)=\w+$", word)))
    changes = [*BRIEF, "data.batch_size=4", "data.global_batch_size=null", "data.eval_batch_size=null"]
    changes += ["model.pretrained=false"] * bool(config["model"].get("pretrained"))
    return [*words, *changes]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_examples_run(page, stoker, tmp_path, monkeypatch):
    write_samples(tmp_path)
    if page.name == "tutorial.md":  # which makes its own
        shutil.rmtree("photos")
    monkeypatch.syspath_prepend(tmp_path)
    for block in BLOCK.finditer(page.read_text()):
        note = block["note"] or ""
        if note.startswith("file: "):
            (tmp_path / note.removeprefix("file: ")).write_text(block["code"])
        elif note.startswith("not run: "):
            continue
        elif block["language"] == "python":
            (tmp_path / "example.py").write_text(block["code"])
            runpy.run_path("example.py")
        else:
            for line in block["code"].splitlines():
                words = shlex.split(line.replace("python train.py", "stoker train"), comments=True)
                if words[0] == "stoker":
                    stoker(*made_brief(words[1:]))
                elif words[0] not in ("pip", "make"):  # which CI has run to get here
                    subprocess.run(line, shell=True, check=True)


def anchors_of(page):
    return {
        re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-")
        for title in re.findall(r"(?m)^#+ (.*)", page.read_text())
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


@pytest.mark.parametrize(
    ("page", "options"),
    [
        ("configuration", ["data=images", "model=resnet9"]),
        ("datasets", ["data=images"]),
        ("detection", ["data=detection"]),
        ("segmentation", ["data=segmentation"]),
        ("ssd", ["data=coco"]),
        ("tools", []),
    ],
)
def test_tables_have_the_keys_and_defaults_of_the_configs(page, options):
    """A default of null follows other options, so the tables say in words or numbers what it comes to."""
    config, compared = composed(*options), 0
    tables = re.findall(
        r"\| (?:Key|`(\w+)\.`) \| Default \|.*\n.*\n((?:\|.*\n)+)", (REPOSITORY / f"docs/{page}.md").read_text()
    )
    for section, rows in tables:
        for keys, default in (row.split("|")[1:3] for row in rows.splitlines()):
            for key in re.findall(r"`([\w.]+)`", keys):
                value = config[section] if section else config
                for part in key.split("."):
                    value = value.get(part) if section == "model" else value[part]
                if (
                    value is not None
                    and keys.count("`") == 2
                    and re.fullmatch(r" (`[^`]+`|[\d.]+|\[[\d., ]+\]) ", default)
                ):
                    assert yaml.safe_load(default.strip(" `")) == value, key
                    compared += 1
    assert compared
