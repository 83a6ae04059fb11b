"""Normalisation, stemming and index keys for the names of entities and relations."""

import re
import unicodedata
from functools import lru_cache

import Stemmer
from xxhash import xxh3_64_intdigest

_NON_ALPHANUMERIC = re.compile(r"[\W_]+")
_ASCII_FOLDING = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "ß": "ss", "&": "and"}
)
_NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d{1,3})?")
_QUALIFIER = re.compile(r"[ _]*\([^()]*\)")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_stem = Stemmer.Stemmer("english", 0).stemWord
# Words that do not help to identify an entity or a relation.
STOP_WORDS = frozenset(
    """a an the this that these those it its he his him she her they their them i you we my our
    is are was were be been being am has have had do does did not no never n t s of in on at to for
    from by with as and or but also which who whom whose where when what there yes well so too
    actually know knew heard believe think wish imagined read sure if only
    isn aren wasn weren hasn haven hadn doesn don didn cannot""".split()  # noqa: SIM905
)


def is_literal(name: str) -> bool:
    """Return whether `name` is a literal value, which is stored in double quotes."""
    return name.startswith('"')


def format_name(name: str) -> str:
    """Return `name` as it is displayed: with spaces for underscores, unless it is a literal."""
    return name if is_literal(name) else name.replace("_", " ")


def normalise_spelling(text: str) -> str:
    """Reduce `text` to its letters and digits, in lower case and without accents."""
    if not text.isascii():
        text = unicodedata.normalize("NFKD", text)
    return _NON_ALPHANUMERIC.sub("", text.lower().translate(_ASCII_FOLDING))


def normalise_number(number: float) -> str:
    """Return the normalised spelling of a number, which ignores its sign and notation."""
    return f"#{abs(number):.10g}"


def get_spellings(name: str) -> list[str]:
    """Return the normalised spellings of an entity's name.

    The full name comes first, then the name without a bracketed qualifier, and then the part before
    a comma.
    """
    unquoted = name.strip('"')
    if _NUMBER.fullmatch(unquoted):
        return [normalise_number(float(unquoted))]
    forms = [unquoted]
    if "(" in unquoted:
        forms.append(_QUALIFIER.sub("", unquoted))
    if "," in unquoted and not is_literal(name):
        forms.append(forms[-1].partition(",")[0])
    return list(dict.fromkeys(filter(None, map(normalise_spelling, forms))))


def compute_key(normalised: str) -> int:
    """Return a 64-bit key: four bytes of prefix, so that keys sort by prefix, and then a hash."""
    data = normalised.encode(errors="replace")
    return int.from_bytes(data[:4].ljust(4, b"\0")) << 32 | xxh3_64_intdigest(data) >> 32


def split_words(relation: str) -> list[str]:
    """Split a name into lower-case words, at punctuation and at camelCase boundaries."""
    return _NON_ALPHANUMERIC.sub(" ", _CAMEL_CASE_BOUNDARY.sub(" ", relation)).lower().split()


@lru_cache(maxsize=100_000)
def stem_word(word: str) -> str:
    """Return the English stem of a normalised word."""
    return str(_stem(normalise_spelling(word)))


@lru_cache(maxsize=100_000)
def get_stems(name: str) -> frozenset[str]:
    """Return the stems of a name, ignoring stop words and any bracketed qualifier."""
    words = split_words(_QUALIFIER.sub("", name[:200]))
    return frozenset(stem_word(word) for word in words if word not in STOP_WORDS)


@lru_cache(maxsize=1000)
def add_compounds(claim_stems: frozenset[str]) -> frozenset[str]:
    """Add the concatenation of each pair of stems, to match relations such as `youthclubs`."""
    parts = [stem for stem in claim_stems if len(stem) > 2]
    return claim_stems | {first + second for first in parts for second in parts}


def score_relation(relation: str, claim_stems: frozenset[str]) -> float:
    """Return the fraction of the relation's stems that are in `claim_stems`."""
    relation_stems = get_stems(relation)
    return len(relation_stems & add_compounds(claim_stems)) / (len(relation_stems) or 1)
