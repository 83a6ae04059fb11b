"""Reader for FactKG's pickles. Only built-in containers are loaded, so no pickled code runs."""

import collections
import pickle
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from jobs.errors import UserError
from workbench.data.formats.json import records_to_table
from workbench.data.formats.source import TOO_DEEP_MESSAGE, SourceFile, is_too_deep

ALLOWED_CLASSES = {
    ("builtins", "dict"): dict,
    ("builtins", "list"): list,
    ("builtins", "set"): set,
    ("builtins", "tuple"): tuple,
    ("collections", "defaultdict"): collections.defaultdict,
    ("collections", "OrderedDict"): collections.OrderedDict,
}
# The first key that is among a claim's types gives its reasoning type.
REASONING_TYPES = {
    "negation": "negation",
    "num1": "one-hop",
    "multi hop": "multi-hop",
    "multi claim": "conjunction",
    "existence": "existence",
}


class RestrictedUnpickler(pickle.Unpickler):
    """An unpickler that rejects every global except `ALLOWED_CLASSES`."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in ALLOWED_CLASSES:
            raise UserError(f"Only plain containers are read from a pickle, not {module}.{name}.")
        return ALLOWED_CLASSES[module, name]


def load_restricted_pickle(file: SourceFile) -> Any:
    """Load a pickle of built-in containers. Raise `UserError` for any other content."""
    try:
        with file.open_binary() as stream:
            return RestrictedUnpickler(stream).load()
    except (
        pickle.PickleError,
        EOFError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
    ) as error:
        raise UserError(f"This is not a complete pickle ({error}).") from None


def read(file: SourceFile) -> Iterator[pa.Table]:
    """Read `{claim: {"Label": [bool], "Entity_set": [...], "types": [...], "Evidence": {...}}}`."""
    claims = load_restricted_pickle(file)
    if isinstance(claims, dict) and is_too_deep(claims):
        raise UserError(TOO_DEEP_MESSAGE)
    try:
        rows = [_make_row(claim, annotation) for claim, annotation in claims.items()]
    except AttributeError, KeyError, TypeError, ValueError:
        raise UserError("FactKG's claims are a dict from each claim to its Entity_set.") from None
    yield records_to_table(rows)


def _make_row(claim: str, annotation: dict[str, Any]) -> dict[str, Any]:
    claim_types = list(map(str, annotation.get("types", ())))
    label = annotation.get("Label")
    if isinstance(label, list) and label:
        (label,) = label
    elif label not in (0, 1):
        label = None
    row = {
        "claim": str(claim),
        "label": None if label is None else bool(label),
        "entities": list(map(str, annotation["Entity_set"])),
        "types": claim_types,
        "reasoning": next(
            (REASONING_TYPES[name] for name in REASONING_TYPES if name in claim_types), None
        ),
    }
    if "Evidence" in annotation:
        row["gold_evidence"] = annotation["Evidence"]
    return row
