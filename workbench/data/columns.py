"""Import options, and the selection of the text, pair, label and group columns by name."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from jobs.errors import UserError, make_choice_error
from workbench.data.examples import TaskKind
from workbench.data.parts import Columns

# Normalized names in tiers of decreasing priority. Two columns in one tier are ambiguous.
TEXT_NAMES = (
    ("text",),
    ("sentence", "claim", "statement", "tweet", "review", "utterance", "document", "content"),
    ("texts", "sentences", "tekst", "comment", "commenttext", "reviewtext", "message", "body"),
)
LABEL_NAMES = (
    ("label", "labels"),
    ("goldlabel", "languages", "class", "classes", "target"),
    ("language", "lang", "category", "categories", "sentiment", "intent"),
)
GROUP_NAMES = (("group", "groupid"),)
ID_NAMES = {"id", "idx", "index", "split", "groupedby"}
PAIR_NAMES = (
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("question1", "question2"),
    ("text", "textpair"),
    ("text", "pair"),
)
SPAN_NAMES = (("tokens", "nertags"), ("context", "question", "answers"))
_STANDARD_NAMES = {
    name for names in TEXT_NAMES + LABEL_NAMES + PAIR_NAMES + SPAN_NAMES for name in names
}


@dataclass(frozen=True)
class ImportOptions:
    """The user's options for an import. An option that is None is inferred.

    A column is given by its name, or by its 1-based number.
    """

    text: str | None = None
    pair: str | None = None
    label: str | None = None
    group: str | None = None
    task: TaskKind | None = None
    multi_label: bool | None = None
    format: str | None = None
    encoding: str | None = None
    split: str | None = None
    graph: str | None = None
    # Whether labels that differ only in letter case stay distinct.
    keep_case: bool = False

    @property
    def roles(self) -> dict[str, str]:
        """The columns that the user specified, by role."""
        columns = {"text": self.text, "pair": self.pair, "label": self.label, "group": self.group}
        return {role: column for role, column in columns.items() if column}


def normalize_column_name(name: str) -> str:
    """Case-fold `name`, and remove whitespace, underscores, hyphens and byte-order marks."""
    return re.sub(r"[\s_\ufeff-]+", "", name).casefold()


def count_column_names(cells: Iterable[str], options: ImportOptions) -> int:
    """Count the `cells` that are standard or specified column names, to detect a header."""
    specified = {
        normalize_column_name(column) for column in options.roles.values() if not column.isdecimal()
    }
    return len(set(map(normalize_column_name, cells)) & (_STANDARD_NAMES | specified))


def is_text_name(name: str, options: ImportOptions) -> bool:
    """Return whether `name` is the specified text column, or a standard name for one."""
    return normalize_column_name(name) == normalize_column_name(options.text or "text") or any(
        normalize_column_name(name) in tier for tier in TEXT_NAMES
    )


def select_columns(
    names: Sequence[str], options: ImportOptions, existing: Columns | None = None
) -> Columns:
    """Assign a column to each role.

    Args:
        names: The source's column names.
        options: The columns that the user specified. They take precedence.
        existing: The columns of the dataset being extended. Their names take precedence over the
            standard names.

    Raises:
        UserError: A role is ambiguous, a required role has no column, or one column has two roles.
    """
    allowed_roles = ["text", "pair", "group"]
    if options.task != "text":
        allowed_roles.append("label")
    roles = {
        role: resolve_column(role, options.roles[role], names)
        for role in allowed_roles
        if role in options.roles
    }
    if len(set(roles.values())) < len(roles):
        raise UserError("One column was given for two of --text, --pair, --label and --group.")

    def find_unassigned(*keys: str) -> list[str]:
        return [
            name
            for name in names
            if normalize_column_name(name) in keys and name not in roles.values()
        ]

    def infer_role(role: str, tiers: Iterable[Sequence[str]]) -> None:
        for tier in tiers:
            if role in roles or role not in allowed_roles:
                return
            match find_unassigned(*tier):
                case [name]:
                    roles[role] = name
                case [*others, last]:
                    alternatives = f"{', '.join(map(repr, others))} or {last!r}"
                    raise UserError(f"The {role} could be {alternatives}. Choose with --{role}.")

    if existing:
        for role, name in vars(existing).items():
            if name:
                infer_role(role, [[normalize_column_name(name)]])
    if existing is None or existing.pair:
        for first, second in PAIR_NAMES:
            has_first = (
                normalize_column_name(roles["text"]) == first
                if "text" in roles
                else find_unassigned(first)
            )
            if has_first and find_unassigned(second):
                infer_role("text", [[first]])
                infer_role("pair", [[second]])
    infer_role("text", TEXT_NAMES)
    infer_role("label", LABEL_NAMES)
    infer_role("group", GROUP_NAMES)
    if "text" not in roles:
        remaining = find_unassigned(*(set(map(normalize_column_name, names)) - ID_NAMES))
        if len(remaining) == 1:
            roles["text"] = remaining[0]

    requirements = {
        "text": True,
        "pair": existing and existing.pair,
        "label": options.task == "classification",
    }
    for role, is_required in requirements.items():
        if is_required and role not in roles:
            raise UserError(
                f"Cannot tell which column is the {role}. "
                f"Give its name or number with --{role}: {format_column_list(names)}."
            )
    return Columns(**roles)


def format_column_list(names: Sequence[str], max_count: int = 8) -> str:
    """Format the first `max_count` of `names` with their numbers, for a message."""
    items = [f"{number} {name[:24]!r}" for number, name in enumerate(names[:max_count], 1)]
    text = ", ".join(items)
    if len(names) > max_count:
        text += f" and {len(names) - max_count} more"
    return text


def resolve_column(role: str, column: str, names: Sequence[str]) -> str:
    """Return the one of `names` that `column`, a name or a 1-based number, refers to.

    Raises:
        UserError: There is no unique match. The message names the option for `role`.
    """
    if column in names:
        return column
    if column.isdecimal() and 1 <= int(column) <= len(names):
        return names[int(column) - 1]
    matches = [
        name for name in names if normalize_column_name(name) == normalize_column_name(column)
    ]
    if len(matches) != 1:
        raise make_choice_error("column", column, names, f"Give --{role} a name or a number.")
    return matches[0]
