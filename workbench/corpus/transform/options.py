"""The options of `data transform`."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from workbench.corpus.shuffling import ShuffleScope
from workbench.models.contract import Config


def _parse_list(value: object) -> object:
    if not isinstance(value, str):
        return value
    return [item.strip() for item in value.split(",") if item.strip()]


def _split_items(items: list[str]) -> list[str]:
    """Split items at commas, except within numbers such as 1,000.

    Otherwise `--without a,b` would search for "a,b", and drop nothing.
    """
    parts = (part for item in items for part in re.split(r"\s*(?:(?<!\d),|,(?!\d))\s*", item))
    return [part for part in parts if part.strip()]


StringList = Annotated[list[str], BeforeValidator(_parse_list)]
# Items that, unlike labels, cannot contain a comma.
CommaSeparatedList = Annotated[StringList, AfterValidator(_split_items)]


class TransformOptions(Config):
    """The operations of a transform, in the order in which they are applied."""

    split: str = Field("", description="Only this split; by default each.")
    join: str = Field("", description="Add the columns of this dataset's rows.")
    on: str = Field("", description="The join's key: a column of both, or OWN=THEIRS.")
    sentences: str = Field("", description="A column of sentence indices into the joined rows.")
    text: str = Field("", description="Make this column the text.")
    pair: str = Field("", description="Make this column the second text.")
    group: str = Field("", description="Rows with one value here stay in one fold.")
    label: StringList = Field([], description="Keep rows with any of these labels.")
    keyword: CommaSeparatedList = Field(
        [], description="Keep rows with a word that starts with any of these."
    )
    without: CommaSeparatedList = Field(
        [], description="Drop rows with a word that starts with any of these."
    )
    min_words: int = Field(0, ge=0, description="Drop shorter texts.")
    max_words: int = Field(0, ge=0, description="Drop longer texts; 0 for no limit.")
    deduplicate: bool = Field(False, description="Drop repeats, whatever their case and spacing.")
    sample: int = Field(0, ge=0, description="Sample this many rows of each split; 0 for all.")
    detection: bool = Field(False, description="Turn generated pairs into human and machine rows.")
    gender: Literal["none", "male", "female", "both"] = Field(
        "none", description="Make the gendered terms male or female, or make a row of each."
    )
    lowercase: bool = Field(False, description="Lower-case the texts.")
    shuffle: ShuffleScope = Field(
        "none", description="Shuffle words within texts, or across the corpus."
    )
    into: CommaSeparatedList = Field(
        [], description="Move fractions to new splits, as in dev=0.1, test=0.1."
    )
    seed: int = Field(0, ge=0, description="The seed for sampling, shuffling and splitting.")
    prefer: Literal["ask", "corrections", "imported"] = Field(
        "ask", description="Which labels win where earlier corrections under this name differ."
    )

    @model_validator(mode="after")
    def _validate_join(self) -> Self:
        if bool(self.join) != bool(self.on) or (self.sentences and not self.join):
            raise ValueError("join and on go together, and sentences needs both.")
        return self

    @property
    def changes_texts(self) -> bool:
        """Whether any option changes the texts."""
        return self.lowercase or self.gender != "none" or self.shuffle != "none"
