"""Generation options, and the requests that their prompt templates produce."""

import json
import string
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator
from xxhash import xxh3_128_hexdigest

from jobs.errors import UserError, make_choice_error
from workbench.data.columns import ImportOptions
from workbench.data.formats.source import SourceFile, prefix_errors
from workbench.models.contract import Config
from workbench.sibling_packages import ASSETS
from workbench.training import hub

SUMMARY_NAMES = ("summary", "highlights", "abstract", "headline", "title")
MAX_TEMPLATE_CHARACTERS = 100_000
# Approximate values for English.
BYTES_PER_TOKEN = 4
WORDS_PER_TOKEN = 0.75
# The approximate number of tokens that a chat template adds to a prompt.
CHAT_TEMPLATE_TOKENS = 16


class GenerationConfig(Config):
    """The model, prompt, sampling options and budget of a generation."""

    prompt: str = Field(
        "paraphrase", description="article, paraphrase, opposite, a file, or a text with {text}."
    )
    system: str = Field("", description="The system prompt; overrides a built-in prompt's.")
    model: str = Field("", description="A hub id or a directory, or else the endpoint's model.")
    endpoint: str = Field("", description="An OpenAI-compatible URL, as in http://host:8000/v1.")
    key_env: str = Field(
        "",
        pattern=r"^([A-Z_][A-Z0-9_]{0,59})?$",
        description="The environment variable with the API key; by default WORKBENCH_API_KEY.",
    )
    temperature: float = Field(
        0.7, ge=0, le=2, description="The sampling temperature; 0 for greedy decoding."
    )
    max_tokens: int = Field(
        0, ge=0, description="Maximum tokens per reply; 0 for twice the text's word count plus 64."
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Another seed asks for new replies.")
    input_price: float = Field(0, ge=0, description="The price per million prompt tokens.")
    output_price: float = Field(0, ge=0, description="The price per million reply tokens.")
    budget: float = Field(0, ge=0, description="The maximum cost at those prices; 0 for no limit.")
    token_budget: int = Field(0, ge=0, description="The maximum number of tokens; 0 for no limit.")
    concurrency: int = Field(8, ge=1, le=256, description="Concurrent requests to an endpoint.")
    rate: float = Field(0, ge=0, description="Maximum requests per minute; 0 for no limit.")
    batch_size: int = Field(32, ge=1, description="Rows per batch for a local model.")

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if not self.model:
            raise ValueError("Name a model, such as HuggingFaceTB/SmolLM2-1.7B-Instruct.")
        if self.budget and not (self.input_price or self.output_price):
            raise ValueError("A budget needs input_price and output_price. Or give token_budget.")
        url = urlsplit(self.endpoint)
        if self.endpoint and (url.scheme not in ("http", "https") or not url.hostname):
            raise ValueError("endpoint must be a URL, as in http://localhost:8000/v1.")
        if url.username or url.password or url.query:
            raise ValueError("endpoint is stored, so it can hold no key. Use key_env for that.")
        return self

    def resolve(self, find_model: bool = True) -> Self:
        """Return a copy with the template's text, and with a resolved local model if `find_model`.

        Raises:
            UserError: If the prompt or the model is not found, or the template is too long.
        """
        built_in = tomllib.loads((ASSETS / "prompts.toml").read_text(encoding="utf-8"))
        prompt = self.prompt
        system = self.system
        if prompt in built_in:
            system = system or built_in[prompt]["system"]
            prompt = built_in[prompt]["user"]
        elif "{" not in prompt:
            if not (path := Path(prompt).expanduser()).is_file():
                raise make_choice_error(
                    "prompt or file", prompt[:60], built_in, "A template needs {text}."
                )
            with prefix_errors(path.name), SourceFile(path, ImportOptions()).open_text() as stream:
                prompt = stream.read(MAX_TEMPLATE_CHARACTERS + 1).replace("\r\n", "\n").strip()
        if len(prompt) > MAX_TEMPLATE_CHARACTERS:
            raise UserError(
                f"The template is over the limit of {MAX_TEMPLATE_CHARACTERS:,} characters."
            )
        model = (
            self.model
            if self.endpoint or not find_model
            else hub.resolve_base_model(self.model, ())
        )
        return self.model_copy(update={"prompt": prompt, "system": system, "model": model})

    @property
    def identity(self) -> dict[str, object]:
        """The options that determine a reply's content."""
        fields = {"prompt", "system", "model", "temperature", "max_tokens", "seed", "endpoint"}
        return self.model_dump(include=fields)

    @property
    def model_name(self) -> str:
        """The model's name, without its parent directories."""
        return Path(self.model).name if Path(self.model).is_absolute() else self.model

    def compute_cost(self, prompt_tokens: float, reply_tokens: float) -> float:
        """Return the cost of these token counts at the configured prices."""
        return (prompt_tokens * self.input_price + reply_tokens * self.output_price) / 1e6

    def match_columns(self, column_names: Sequence[str]) -> dict[str, str]:
        """Map each template field, except `text` and `words`, to one of `column_names`."""
        fields = {
            field for _, field in _parse_template(self.prompt) + _parse_template(self.system)
        } - {None}
        if not fields - {"words"}:
            raise UserError("The template names no column, so every row would ask the same.")
        columns = {}
        for field in sorted(map(str, fields - {"text", "words"})):
            candidates = SUMMARY_NAMES if field == "summary" else [field.casefold()]
            matches = [
                name
                for candidate in candidates
                for name in column_names
                if name.casefold() == candidate
            ]
            if field not in column_names and not matches:
                hint = "Write {{ and }} for braces."
                raise make_choice_error("column for the template named", field, column_names, hint)
            columns[field] = field if field in column_names else matches[0]
        return columns

    def build_requests(
        self, texts: Sequence[str], cells: Mapping[str, Sequence[str]]
    ) -> list[GenerationRequest]:
        """Fill the templates for each of `texts`. `cells` has the other fields' values."""
        templates = (_parse_template(self.system), _parse_template(self.prompt))
        requests = []
        used_fields = {field for template in templates for _, field in template} - {None, "words"}
        for row, text in enumerate(texts):
            word_count = len(text.split())
            fields = {None: "", "text": text, "words": str(word_count)}
            fields |= {field: column[row] for field, column in cells.items()}
            system, user = (
                "".join(literal + fields[field] for literal, field in template)
                for template in templates
            )
            blank = not any(fields[name].strip() for name in used_fields)
            requests.append(
                GenerationRequest(
                    system, user, self.max_tokens or 2 * word_count + 64, word_count, blank
                )
            )
        return requests


def _parse_template(template: str) -> list[tuple[str, str | None]]:
    """Split `template` into (literal text, following field) pairs. Fields are plain names."""
    try:
        return [(literal, field) for literal, field, *_ in string.Formatter().parse(template)]
    except ValueError as error:
        raise UserError(f"In the template: {error}. Write {{{{ and }}}} for braces.") from None


@dataclass(frozen=True)
class GenerationRequest:
    """One row's prompts. If `blank`, all of the row's template fields are empty."""

    system: str
    user: str
    max_tokens: int
    word_count: int
    blank: bool = False

    @cached_property
    def key(self) -> str:
        """The request's key in the reply cache."""
        return xxh3_128_hexdigest(json.dumps([self.system, self.user, self.max_tokens]).encode())

    @property
    def messages(self) -> list[dict[str, str]]:
        """The non-empty prompts as chat messages."""
        contents = {"system": self.system, "user": self.user}
        return [{"role": role, "content": content} for role, content in contents.items() if content]

    @property
    def estimated_tokens(self) -> tuple[int, int]:
        """The estimated prompt and reply token counts."""
        reply = min(round(self.word_count / WORDS_PER_TOKEN), self.max_tokens)
        return self._byte_count // BYTES_PER_TOKEN + CHAT_TEMPLATE_TOKENS, reply

    @property
    def token_bounds(self) -> tuple[int, int]:
        """Upper bounds of the prompt and reply token counts, at one token per byte."""
        return self._byte_count + 4 * CHAT_TEMPLATE_TOKENS, self.max_tokens

    @property
    def _byte_count(self) -> int:
        return len((self.system + self.user).encode(errors="replace"))
