"""Tables give each image the target that is written beside it, or an error that names the cell."""

import json

import pandas as pd
import pytest
import torch

from downloads import PETS, photo, pixels_of, write_csv, write_files, write_table
from stoker import ImageDataModule, StokerError
from support import joined

NAMES = [f"{sample}.jpg" for sample in range(3)]


@pytest.fixture
def load(tmp_path):
    """Three images and a table, in which | ends a line and ¦ is a bar. It gives the task, the names and the targets."""
    write_files(tmp_path, NAMES)

    def load(text, name="labels.csv", encoding="utf-8", **options):
        if text:
            (tmp_path / name).write_text(text.replace("|", "\n").replace("¦", "|"), encoding)
        data = ImageDataModule(tmp_path, 32, scale=1, dtype="uint8", **options)
        images, targets = joined(data.train_eval_dataloader())
        assert torch.equal(images, pixels_of(map(photo, range(3))))
        return data.task_name, data.class_names, targets.tolist()

    return load


CLASSES = ("classification", ["a", "é b"], [1, 0, 1])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("filename,label|0.jpg,é b|1.jpg,a|2.jpg,é b", {}),
        ("id,width,Class|0,9,é b|1,9,a|2,9,é b||", {"encoding": "utf-8-sig"}),
        ("Class;Path|é b;C:\\photos\\0.JPG|a;/home/me/1.jpg|e\u0301 b;./2.jpg", {"encoding": "utf-16"}),
        ('image\tkind|0.jpg\t"é b"|1.jpg\t a |2.jpg\té b', {"name": "labels.tsv"}),
        ("0.jpg,é b|1.jpg,a|2.jpg,é b", {}),
        (",file,label|0,0.jpg,é b|1,1.jpg,a|2,2.jpg,é b|3,2.jpg,é b", {}),
        ("id,a,é b|0,0,1|1,1.0,0|2,0,1", {"target": ["a", "é b"]}),
        ("x,y,z|0,1,é b|1,2,a|2,0,é b", {"image_column": "x", "target": "z"}),
    ],
)
def test_a_class(load, text, options):
    assert load(text, **options) == CLASSES


def test_typed_tables(load, tmp_path):
    frame = pd.DataFrame({"file_name": NAMES, "label": ["é b", "a", "é b"]})
    assert load(None, table=frame) == CLASSES
    frame.to_parquet(tmp_path / "metadata.parquet")
    assert load(None) == CLASSES
    lines = "|".join(map(json.dumps, frame.to_dict("records")))
    assert load(lines, "other.jsonl", table="other.jsonl") == CLASSES


@pytest.mark.parametrize(
    ("cells", "names", "labels"),
    [
        ("2.0 0 2", ["0", "1", "2"], [2, 0, 2]),
        ("007 7 x", ["007", "7", "x"], [0, 1, 2]),
        ("NA EU None", ["EU", "NA", "None"], [1, 0, 2]),
        ("1.00E+00 0 1", ["0", "1"], [1, 0, 1]),
    ],
)
def test_names_are_taken_as_written(load, cells, names, labels):
    rows = "|".join(f"{sample},{cell}" for sample, cell in enumerate(cells.split()))
    assert load(f"id,label|{rows}") == ("classification", names, labels)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id,tags|0,a b|1,|2,b", {"task": "multilabel"}),
        ("id,labels|0,a¦b|1,|2,b", {"task": "multilabel"}),
        ("id,labels|0,\"['a', 'b']\"|1,[]|2,['b']", {"task": "multilabel"}),
        ("id,labels|0,a|0,b|1,|2,b", {"task": "multilabel"}),
        ("id,a,b|0,1,1|1,0,0|2,0,True", {"target": ["a", "b"]}),
    ],
)
def test_several_classes(load, text, options):
    assert load(text, **options) == ("multilabel", ["a", "b"], [[1, 1], [0, 0], [0, 1]])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id,age|0,1.5|1,-2|2,3e1", {}),
        ("id;age|0;1,5|1;-2|2;30", {}),
        ("id,age,note|0,1.5,x|1,-2,y|2,30,z", {"target": ["age"]}),
    ],
)
def test_numbers(load, text, options):
    assert load(text, **options) == ("regression", ["age"], [[1.5], [-2], [30]])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,colour,shape|0,a,b", {}, "Which column is the target.*id, colour, shape"),
        ("x,label|0,a", {}, "Which column names the images.*x, label"),
        ("id,label|0,a", {"target": "lable"}, "no column 'lable'.*Did you mean label"),
        ("id,age|0,31|1,45|2,9", {}, "could be classes or measures"),
        ("id,age|0,1.5|1,n/a|2,3", {}, "line 3 .* age is 'n/a'"),
        ("id,label|0,1|1,NaN|2,0", {}, "line 3 .* label is 'NaN'"),
        ("id,price|0,$1.50|1,$2|2,$2", {}, "line 2 .* with a unit"),
        ("id,label|0,a b|1,a\xa0b|2,a b", {}, "line 3 .* looks like 'a b'"),
        ("id,label|0,a|1,|2,b", {}, "line 3 .* label is empty"),
        ("id,label|0,a¦b|1,a|2,b", {}, "line 2 .* several classes"),
        ("id,label|0,a|1,a|2,b|0,b", {}, "different targets in line 2 .* and in line 5"),
        ("id,label|0,a|1,a,b|2,b", {}, "Line 3 .* has 3 cells"),
        ('id,label|0,"a|1,a|2,b', {}, "quotation mark in line 2"),
        ("id,label|0,a|1,a|7,b", {}, r"7 \(line 4"),
        ("id,label,split|0,a,train|1,a,tarin", {}, "line 3 .* split is 'tarin'"),
        ("id,label|0,é", {"encoding": "cp1252"}, "line 2, is not Unicode"),
        ("id,xmin,ymin,xmax,ymax,label|0,1,1,2,2,a", {}, "seems to list boxes"),
    ],
)
def test_a_doubt_or_a_fault_is_named(load, text, options, message):
    with pytest.raises(StokerError, match=f"(?s){message}"):
        load(text, **options)


def test_splits_from_a_column_or_from_a_table_for_each(tmp_path):
    write_files(tmp_path, NAMES)
    rows = [("id", "label", "part"), (0, "a", "Training"), (1, "b", "train"), (2, "b", "valid")]
    write_csv(tmp_path / "all.csv", rows)
    tables = {"train": write_csv(tmp_path / "x/a.csv", rows[:3]), "val": write_csv(tmp_path / "x/b.csv", rows[::3])}
    for options in ({"split_column": "part"}, {"table": tables}):
        data = ImageDataModule(tmp_path, **options)
        assert data.split_sizes == {"train": 2, "val": 1}
        assert joined(data.val_dataloader())[1].tolist() == [1]


def test_a_competition_has_the_same_names_in_two_folders(tmp_path):
    write_files(tmp_path, [f"{split}_images/{name}" for split in ("train", "test") for name in NAMES])
    write_csv(tmp_path / "train.csv", [("image_id", "label"), (2, 0), (0, 1)])
    write_csv(tmp_path / "sample_submission.csv", [("image_id", "label"), (0, 0)])
    data = ImageDataModule(tmp_path)
    assert data.split_sizes == {"train": 2, "unlabelled": 3}
    assert data.file_name(0) == "train_images/2.jpg"


def test_only_a_table_that_the_user_names_may_lead_out_of_the_root(tmp_path):
    write_files(tmp_path, ["root/0.jpg", "elsewhere/1.jpg"])
    write_csv(tmp_path / "root/labels.csv", [("path", "label"), ("0.jpg", "a"), ("../elsewhere/1.jpg", "b")])
    with pytest.raises(StokerError, match=r"elsewhere/1\.jpg"):
        ImageDataModule(tmp_path / "root").setup("fit")
    assert len(joined(ImageDataModule(tmp_path / "root", table="labels.csv").train_dataloader())[0]) == 2


def test_an_edited_table_is_noticed(tmp_path):
    assert ImageDataModule(write_table(tmp_path, 3)).class_names == sorted(PETS)
    table = tmp_path / "labels.csv"
    table.write_text(table.read_text().replace("dog", "fox"))
    assert ImageDataModule(tmp_path).class_names == ["bird", "cat", "fox"]
