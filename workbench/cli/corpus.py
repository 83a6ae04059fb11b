"""Corpus commands: `data audit`, `profile`, `transform`, `generate` and `pairs`, and `bias`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from workbench.cli import completion, options
from workbench.cli.data import print_dataset_summary
from workbench.cli.options import DatasetArgument, DetachFlag, JsonFlag
from workbench.cli.output import (
    make_waiter,
    print_json,
    print_result,
    print_stderr,
    print_text,
    progress_bar,
)

if TYPE_CHECKING:
    from workbench.api import Workspace

NewNameOption = Annotated[str, typer.Option("--name", help="The name of the new dataset.")]


def _open_api_workspace(context: typer.Context) -> "Workspace":
    from workbench.api import Workspace

    return options.open_workspace_as(Workspace, context)


def _collect_options(context: typer.Context, *excluded: str) -> dict[str, Any]:
    """Return the command's parameters as keyword arguments, except `excluded` and `as_json`.

    Unset options are omitted, so that the defaults of the Python API apply.
    """
    return {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in context.params.items()
        if key not in (*excluded, "as_json") and value not in (None, ())
    }


def audit_dataset(
    context: typer.Context,
    name: DatasetArgument,
    domain: Annotated[
        str | None,
        typer.Option(
            metavar="COL", help="The domain column. By default domain, source, topic or genre."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Find shortcuts that reveal a dataset's labels.

    Checks predictive words, text length, duplicates, and the drop in score on unseen domains.
    """
    workspace = _open_api_workspace(context)
    analysis = workspace.audit(name, domain, make_waiter(workspace))
    print_result(as_json, analysis.facts, str(analysis))


def profile_corpora(
    context: typer.Context,
    corpora: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME[/SPLIT][:COLUMN]...",
            help="One or two corpora.",
            autocompletion=completion.complete_datasets,
        ),
    ],
    model: Annotated[
        str | None,
        typer.Option(help="The model for perplexity: a Hub id, a directory or an mlm run."),
    ] = None,
    sample_words: Annotated[
        int | None,
        typer.Option(
            help="The number of words to sample for spaCy and --model. By default 50,000."
        ),
    ] = None,
    grammar: Annotated[
        bool, typer.Option(help="Count parts of speech and entities, with spaCy.")
    ] = True,
    as_json: JsonFlag = False,
) -> None:
    """Print statistics of one corpus, or compare two.

    Covers vocabulary, readability, sentiment and grammar.
    """
    workspace = _open_api_workspace(context)
    profile_options = _collect_options(context, "corpora")
    analysis = workspace.profile(*corpora, wait=make_waiter(workspace), **profile_options)
    print_result(as_json, analysis.facts, str(analysis))


def transform_dataset(
    context: typer.Context,
    source: DatasetArgument,
    name: NewNameOption,
    split: Annotated[str | None, typer.Option(help="Use only this split. By default all.")] = None,
    join: Annotated[
        str | None, typer.Option(metavar="NAME", help="Join the columns of this dataset.")
    ] = None,
    on: Annotated[
        str | None,
        typer.Option(metavar="COL", help="The join key: a column of both, or LEFT=RIGHT."),
    ] = None,
    sentences: Annotated[
        str | None,
        typer.Option(
            metavar="COL", help="A column of indices that select joined sentences as `evidence`."
        ),
    ] = None,
    text: options.TextColumnOption = None,
    pair: options.PairColumnOption = None,
    group: options.GroupColumnOption = None,
    label: Annotated[
        list[str] | None, typer.Option(help="Keep rows with this label. Can be repeated.")
    ] = None,
    keyword: Annotated[
        list[str] | None, typer.Option(help="Keep rows that have a word with this prefix.")
    ] = None,
    without: Annotated[
        list[str] | None, typer.Option(help="Drop rows that have a word with this prefix.")
    ] = None,
    min_words: Annotated[int | None, typer.Option(help="Drop texts with fewer words.")] = None,
    max_words: Annotated[int | None, typer.Option(help="Drop texts with more words.")] = None,
    deduplicate: Annotated[
        bool, typer.Option("--deduplicate", help="Drop duplicate texts.")
    ] = False,
    sample: Annotated[
        int | None, typer.Option(help="Sample this many rows from each split.")
    ] = None,
    detection: Annotated[
        bool, typer.Option("--detection", help="Turn generated pairs into human and machine rows.")
    ] = False,
    gender: Annotated[
        Literal["male", "female", "both"] | None,
        typer.Option(help="Rewrite gendered terms. `both` makes a row for each gender."),
    ] = None,
    lowercase: Annotated[bool, typer.Option("--lowercase", help="Lower-case the texts.")] = False,
    shuffle: Annotated[
        Literal["texts", "corpus"] | None,
        typer.Option(help="Shuffle words within each text, or across the corpus."),
    ] = None,
    into: Annotated[
        list[str] | None,
        typer.Option(metavar="SPLIT=SHARE", help="Hold out a new split, as in dev=0.1."),
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed for sampling, shuffling and splitting.")] = 0,
    prefer: options.PreferOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Create a dataset by transforming another.

    The options are applied in the order listed below.
    """
    workspace = _open_api_workspace(context)
    transform_options = _collect_options(context, "source", "name")
    with progress_bar(name) as set_progress:
        dataset = workspace.transform(source, name, print_stderr, set_progress, **transform_options)
    print_dataset_summary(dataset, as_json)


def generate_dataset(
    context: typer.Context,
    source: DatasetArgument,
    name: NewNameOption,
    model: Annotated[
        str, typer.Option(help="A Hub id or a directory. With --endpoint, its model name.")
    ],
    prompt: Annotated[
        str,
        typer.Option(
            help="article, paraphrase, opposite, a file, or a template with {text} or {COLUMN}."
        ),
    ] = "paraphrase",
    system: Annotated[str | None, typer.Option(help="The system prompt.")] = None,
    split: options.SplitOption = None,
    limit: Annotated[int | None, typer.Option(help="Use only this many leading rows.")] = None,
    column: Annotated[
        str | None, typer.Option(help="Store the replies in this column instead of as pairs.")
    ] = None,
    endpoint: Annotated[
        str | None,
        typer.Option(metavar="URL", help="An OpenAI-compatible API, as in http://host:8000/v1."),
    ] = None,
    key_env: Annotated[
        str | None,
        typer.Option(help="The API key's environment variable. By default WORKBENCH_API_KEY."),
    ] = None,
    temperature: Annotated[
        float | None, typer.Option(help="The sampling temperature. By default 0.7.")
    ] = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(help="The maximum reply length. By default twice the word count, plus 64."),
    ] = None,
    seed: Annotated[
        int, typer.Option(help="The sampling seed. A different seed generates new replies.")
    ] = 0,
    input_price: Annotated[
        float | None, typer.Option(help="The price per million prompt tokens.")
    ] = None,
    output_price: Annotated[
        float | None, typer.Option(help="The price per million reply tokens.")
    ] = None,
    budget: Annotated[float | None, typer.Option(help="The maximum cost, at those prices.")] = None,
    token_budget: Annotated[
        int | None, typer.Option(help="The maximum total number of tokens.")
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(help="The number of concurrent requests. By default 8.")
    ] = None,
    rate: Annotated[
        float | None, typer.Option(help="The maximum number of requests per minute.")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(help="The batch size of a local model. By default 32.")
    ] = None,
    overwrite: options.OverwriteRowsFlag = False,
    prefer: options.PreferOption = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Only estimate the tokens and the cost.")
    ] = False,
    detach: DetachFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Rewrite each row with a language model.

    Repeat the command to resume an interrupted job.
    """
    from workbench.workspace.waiting import require_success

    workspace = _open_api_workspace(context)
    if 0 in (budget, token_budget):
        raise typer.BadParameter("a budget must be above 0.")
    generation_options = _collect_options(context, "source", "name", "estimate", "detach")
    generation = workspace.generation(source, **generation_options)
    cost_estimate = generation.estimate()
    if estimate:
        print_result(as_json, asdict(cost_estimate), str(cost_estimate))
        return
    print_stderr(str(cost_estimate))
    job = generation.submit(workspace, name)
    if detach:
        print_result(as_json, {"name": name, "job": job.id}, f"Queued {name} as job {job.id}.")
        return
    job = make_waiter(workspace)(job)
    require_success(job)
    for note in workspace.get_import_notes(job):
        print_stderr(note)
    print_dataset_summary(workspace.dataset(name), as_json)


def show_pairs(
    context: typer.Context,
    name: DatasetArgument,
    start: Annotated[int, typer.Option(min=0, help="The index of the first row.")] = 0,
    limit: Annotated[int, typer.Option(min=0, help="The number of rows to print.")] = 5,
    as_json: JsonFlag = False,
) -> None:
    """Print generated texts beside their originals.

    To reject a pair, run `workbench label edit NAME ROW --exclude`.
    """
    from shutil import get_terminal_size

    from workbench.corpus.generation.pairs import check_pairs, get_pair
    from workbench.display import format_side_by_side

    dataset = options.open_workspace(context).dataset(name)
    check_pairs(dataset)
    split = dataset.split()
    text_pairs = [get_pair(split, row) for row in range(start, min(start + limit, len(split)))]
    if as_json:
        print_json([asdict(pair) for pair in text_pairs])
        return
    for pair in text_pairs:
        lines = format_side_by_side(pair.original, pair.text, get_terminal_size().columns)
        print_text("\n".join([f"Row {pair.row}: {pair}", *lines, ""]))


def measure_bias(
    context: typer.Context,
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="Sentiment runs. The first is the baseline.",
            autocompletion=completion.complete_runs,
        ),
    ],
    dataset: Annotated[
        str | None, typer.Option(help="The dataset. By default that of the first run.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="The split. By default dev, test or the first.")
    ] = None,
    positive: Annotated[
        str, typer.Option(help="The label whose probability measures polarity.")
    ] = "",
    as_json: JsonFlag = False,
) -> None:
    """Measure the gender bias of sentiment models.

    Compares each run's predictions on male and female versions of the same texts.
    """
    workspace = _open_api_workspace(context)
    analysis = workspace.bias(
        *runs, dataset=dataset, split=split, positive=positive, wait=make_waiter(workspace)
    )
    print_result(as_json, analysis.facts, str(analysis))
