"""Resolve base models, and download them from the Hugging Face Hub for offline nodes.

The app imports this module, so it must not import torch.
"""

import hashlib
import re
import subprocess
import sys
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from xxhash import xxh3_64

from jobs.errors import UserError

ENGLISH_BASE_MODEL = "FacebookAI/roberta-base"
MULTILINGUAL_BASE_MODEL = "FacebookAI/xlm-roberta-base"
# The second base model of a two-encoder model, keyed by the first.
SECOND_BASE_MODELS = {
    ENGLISH_BASE_MODEL: "google-bert/bert-base-cased",
    MULTILINGUAL_BASE_MODEL: "google-bert/bert-base-multilingual-cased",
}
CONFIG_FILE = "config.json"
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
VOCABULARY_FILES = ("tokenizer.json", "vocab.txt", "spiece.model", "spm.model")
METADATA_PATTERNS = ("*.json", "*.txt", "*.model", "*.jinja", "*.py")
TIMEOUT_SECONDS = 10
# Common English words that are rare in other languages.
_ENGLISH_WORDS = re.compile(
    r"\b(the|and|of|to|is|you|that|with|was|this|it|are|from|not|my|be|what|can|has|or)\b", re.I
)
MIN_ENGLISH_FRACTION = 0.6


def choose_default_base_model(texts: Sequence[str]) -> str:
    """Return the English base model if `texts` are clearly English, else the multilingual one."""
    long_texts = [text[:1000] for text in texts if len(text.split(maxsplit=8)) > 8] or texts
    english_count = sum(bool(_ENGLISH_WORDS.search(text)) for text in long_texts)
    return (
        ENGLISH_BASE_MODEL
        if english_count >= MIN_ENGLISH_FRACTION * len(long_texts)
        else MULTILINGUAL_BASE_MODEL
    )


def resolve_base_model(base: str, runs: Collection[str]) -> str:
    """Resolve `base` as one of `runs`, a directory or a hub id, in that order.

    Returns:
        The run's name, the directory's absolute path or the hub id.

    Raises:
        UserError: If no such model exists, or the hub cannot be reached.
    """
    if base in runs:
        return base
    directory = Path(base).expanduser()
    if directory.is_dir():
        if not (directory / CONFIG_FILE).is_file():
            raise UserError(f"The base model {base} is a directory without a {CONFIG_FILE}.")
        return str(directory.resolve())
    _get_commit_hash(base)
    return base


def get_model_source(base: str, runs: Path | None) -> str:
    """Return the path or hub id that `transformers` loads for a resolved base model."""
    if runs is None or "/" in base or not (runs / base).is_dir():
        return base
    if not (runs / base / "model" / CONFIG_FILE).exists():
        raise UserError(f"The run {base} has no transformer to start from.")
    return str(runs / base / "model")


def get_revision(base: str) -> str:
    """Identify the content of a resolved base model that is not a run.

    Returns:
        For a directory, a hash of its files. For a hub id, the commit in the local cache, or
        else the hub's.
    """
    if not Path(base).is_absolute():
        return _get_commit_hash(base)
    digest = xxh3_64()
    for path in sorted(Path(base).iterdir()):
        if path.is_file() and not path.name.startswith(".") and path.suffix != ".md":
            status = path.stat()
            file_hash = _hash_file(path, status.st_size, status.st_ctime_ns)
            digest.update(f"{path.name} {file_hash}\n".encode())
    return digest.hexdigest()


@lru_cache(maxsize=256)
def _hash_file(path: Path, size: int, change_time: int) -> str:
    """Hash the content of `path`. `size` and `change_time` are only part of the cache key."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_64).hexdigest()


def _get_commit_hash(base: str) -> str:
    """Return the model's commit hash, without the network if it is cached."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    message_prefix = f"The base model {base!r} is not a run or a local directory, and"
    try:
        if isinstance(cached_path := hub.try_to_load_from_cache(base, CONFIG_FILE), str):
            return Path(cached_path).parent.name
        metadata = hub.get_hf_file_metadata(
            hub.hf_hub_url(base, CONFIG_FILE), timeout=TIMEOUT_SECONDS
        )
        return metadata.commit_hash or ""
    except errors.HFValidationError:
        raise UserError(f"{message_prefix} is not a hub id such as {ENGLISH_BASE_MODEL}.") from None
    except errors.GatedRepoError:
        raise UserError(f"{base} is gated. Accept its terms on the hub, and log in.") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        cause = "has no such model, or it is private" if status < 429 else "cannot serve it now"
        raise UserError(f"{message_prefix} the hub {cause} (HTTP {status}).") from None
    except Exception as error:  # The hub's client changes its HTTP library between releases.
        raise UserError(
            f"{message_prefix} the hub cannot be reached ({' '.join(str(error).split())[:120]}). "
            "Without a network, set base to a downloaded directory."
        ) from None


def make_fetch_requests(bases: Iterable[str]) -> tuple[tuple[str, str], ...]:
    """Return a job request's `fetch` entries for `bases`, omitting absolute paths."""
    hub_ids = (base for base in bases if re.fullmatch(r"\w[\w./-]*", base))
    return tuple(("fetch-model", base) for base in hub_ids)


def fetch_model(root: Path, base: str) -> None:
    """Download `base` into the hub cache, unless it is cached or is a run under `root`."""
    from huggingface_hub import try_to_load_from_cache

    def is_cached(names: Sequence[str]) -> bool:
        return any(isinstance(try_to_load_from_cache(base, name), str) for name in names)

    if (root / "runs" / base).is_dir() or (is_cached(WEIGHT_FILES) and is_cached(VOCABULARY_FILES)):
        return
    # The hub's progress bars would corrupt the app's screen, so a subprocess downloads. Only the
    # CLI shows them.
    show_progress = sys.stderr.isatty() and sys.stderr is sys.__stderr__
    process = subprocess.run(
        [sys.executable, "-P", "-m", __name__, base],
        stdout=subprocess.PIPE,
        stderr=None if show_progress else subprocess.DEVNULL,
        text=True,
    )
    if process.returncode:
        raise UserError(f"{base} cannot be fetched: {' '.join(process.stdout.split())[:200]}")


def _download(base: str) -> None:
    """Download the weights in one format, skipping other runtimes' copies in subdirectories."""
    from huggingface_hub import snapshot_download

    for weights in (name.replace(".", "*.") for name in WEIGHT_FILES):
        patterns = [*METADATA_PATTERNS, weights]
        directory = snapshot_download(base, allow_patterns=patterns, ignore_patterns="*/*")
        if any(Path(directory).glob(weights)):
            return
    raise UserError("It has no weights that torch can load.")


if __name__ == "__main__":
    try:
        _download(sys.argv[1])
    except Exception as error:  # The hub's client changes its HTTP library between releases.
        print(error)
        sys.exit(1)
