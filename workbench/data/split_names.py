"""Map names such as `ud-train.jsonl.gz` and `val_matched` to the standard splits."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from jobs.errors import UserError

SPLIT_ORDER = ("train", "dev", "eval", "test")
_SPLIT_BY_WORD = {
    **dict.fromkeys(("train", "training", "trn", "trainval"), "train"),
    # In the CoNLL shared tasks, `testa` is the dev set and `testb` the test set.
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation", "testa"), "dev"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    **dict.fromkeys(("test", "testing", "tst", "testb", "devtest", "holdout", "heldout"), "test"),
}
_WORD_BOUNDARY = re.compile(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])")
_HELD_OUT = re.compile(r"(h[eo]ld)[-_. ]?out", re.IGNORECASE)


@dataclass(frozen=True)
class DefaultSplit:
    """The split for a source's rows if neither `--split` nor a `split` column gives one.

    Attributes:
        name: The split.
        note: What to tell the user when it is used.
        ambiguity: Why the file name does not determine the split, or an empty string.
    """

    name: str = "train"
    note: str = ""
    ambiguity: str = ""

    def resolve(self, notes: list[str]) -> str:
        """Return the split's name, and add its note to `notes`.

        Raises:
            UserError: The file name is ambiguous.
        """
        if self.ambiguity:
            raise UserError(f"{self.ambiguity} Import it separately with --split.")
        if self.note:
            notes.append(self.note)
        return self.name


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a file name, divided at digits, punctuation and camel case."""
    return [word.casefold() for word in _WORD_BOUNDARY.split(_HELD_OUT.sub(r"\1out", name)) if word]


def get_split_for_word(word: str) -> str | None:
    """Return the split that a lower-case word such as `valid` or `testset` stands for, if any."""
    return _SPLIT_BY_WORD.get(re.sub(r"(set|data|split)$", "", word))


def is_standard_name(name: str) -> bool:
    """Return whether all of `name` is a word for a split, as `Valid` is and `val_x` is not."""
    return get_split_for_word(name.lower()) is not None


def find_splits(name: str) -> list[str]:
    """Return the distinct splits that the words of a file name stand for."""
    return list(dict.fromkeys(filter(None, map(get_split_for_word, split_words(name)))))


def get_split_role(name: str) -> str | None:
    """Return the one of `SPLIT_ORDER` that a split's name stands for, if any."""
    return min(find_splits(name), key=SPLIT_ORDER.index, default=None)


def is_evaluation_name(name: str) -> bool:
    """Return whether `name` is that of an evaluation split, as `Dev`, `test2` or `val_matched`."""
    return get_split_role(name) not in (None, "train")


def find_split_by_role(names: Collection[str], *roles: str | None) -> str | None:
    """Return the split with the first of `roles` that any has, preferring the role's own name."""
    for role in roles:
        matches = [name for name in names if get_split_role(name) == role]
        if matches:
            return role if role in matches else matches[0]
    return None


def infer_splits(paths: Sequence[Path]) -> list[DefaultSplit]:
    """Infer the splits of files that are imported together.

    Args:
        paths: The files or directories.

    Returns:
        A split for each path. One whose name gives none is `train`, unless other names give both
        `train` and another split: it could then belong to either.
    """
    candidates = [find_splits(path.name) for path in paths]
    if not any(candidates) and len({path.absolute().parent for path in paths}) > 1:
        candidates = [find_splits(path.absolute().parent.name) for path in paths]
    # In `test-run-train.csv` and `test-run-dev.csv`, `test` is part of the dataset's name.
    shared = set(SPLIT_ORDER).intersection(*candidates)
    candidates = [
        [split for split in splits if split not in shared] or splits for splits in candidates
    ]
    named = {splits[0] for splits in candidates if len(splits) == 1}

    defaults = []
    for splits in candidates:
        if len(splits) > 1:
            default = DefaultSplit(ambiguity=f"Its name could mean {' or '.join(splits)}.")
        elif not splits and "train" in named and len(named) > 1:
            default = DefaultSplit(ambiguity="Its name gives no split, and the other names do.")
        elif named <= {"train"}:
            default = DefaultSplit()
        elif splits:
            default = DefaultSplit(splits[0], f"Read as the {splits[0]} split, by its name.")
        else:
            default = DefaultSplit(note="Read as the train split, since its name gives none.")
        defaults.append(default)
    return defaults
