"""What a folder's name says of it: a split, a place for images or for targets, a numbered part, or perhaps a class."""

import re
from dataclasses import dataclass
from functools import lru_cache

# The names that stand for a split by themselves, from the most usual.
SPLIT_NAMES = {
    "train": ("train", "training", "ilsvrc2012_img_train"),
    "val": ("val", "validation", "valid", "ilsvrc2012_img_val"),
    "test": ("test", "testing"),
}
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainset", "trainingset"), "train"),
    **dict.fromkeys(("val", "validation", "valid", "valset", "validationset"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
IMAGE_WORDS = {"image", "images", "img", "imgs", "jpg", "jpeg", "png", "photos", "pictures", "pics", "frames"}
TARGET_WORDS = {"label", "labels", "mask", "masks", "annotation", "annotations", "annot", "gt", "segmentation"}
PART_WORDS = {"part", "batch", "fold", "shard", "chunk", "split", "subset"}
FILLER_WORDS = {"data", "dataset", "set", "all", "files", "raw", "final", "unlabelled", "unlabeled", "unknown"}
LAYOUT_WORDS = SPLIT_WORDS.keys() | IMAGE_WORDS | TARGET_WORDS | PART_WORDS | FILLER_WORDS
DIGITS_AS_SPACES = str.maketrans("0123456789", " " * 10)  # so that thousands of numbered classes are parsed once


@lru_cache(2**16)
def _words_in(text: str) -> tuple[str, ...]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", text)
    return tuple(re.findall(r"[^\W\d_]+", spaced.lower()))


@dataclass(frozen=True)
class FolderName:
    """A name as words: `HAM10000_imagesPart1` has ham, images and part."""

    text: str

    @property
    def words(self) -> tuple[str, ...]:
        return _words_in(self.text.translate(DIGITS_AS_SPACES))

    @property
    def subject(self) -> str:
        """What is left without digits and the words that describe layouts. A class has a subject of its own."""
        return " ".join(word for word in self.words if word not in LAYOUT_WORDS)

    @property
    def is_only_layout(self) -> bool:
        """Whether it is a name such as `images`, `test_data` or `part2`."""
        return bool(self.words) and not self.subject

    @property
    def is_numbered(self) -> bool:
        return any(map(str.isdigit, self.text))

    @property
    def split(self) -> str | None:
        """The one split that it mentions, unless it holds that split's targets."""
        return None if self.has(TARGET_WORDS) else self.mentioned_split

    @property
    def mentioned_split(self) -> str | None:
        splits = {SPLIT_WORDS[word] for word in self.words if word in SPLIT_WORDS}
        return splits.pop() if len(splits) == 1 else None

    @property
    def rank(self) -> int | None:
        """Its place among the usual names of its split, or None if it is not one of them."""
        usual = SPLIT_NAMES.get(self.split or "", ())
        return usual.index(self.text.lower()) if self.text.lower() in usual else None

    def has(self, words: set[str]) -> bool:
        return not words.isdisjoint(self.words)
