"""Formatting for the terminal. User text is shown literally, never as markup or control codes."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size
from rich.text import Text

_CONTROL_REPLACEMENTS = {
    **{code: 0x2400 + code for code in range(0x20)},
    0x7F: 0x2421,
    **dict.fromkeys(range(0x80, 0xA0), 0xFFFD),
    # Line separators and direction overrides would move the text around them.
    **dict.fromkeys([0x2028, 0x2029, *range(0x202A, 0x202F), *range(0x2066, 0x206A)], 0xFFFD),
    ord("\t"): ord(" "),
    ord("\n"): ord("↵"),
}
_MULTILINE_CONTROL_REPLACEMENTS = {**_CONTROL_REPLACEMENTS, ord("\n"): ord("\n")}


def to_plain_text(value: object, style: str = "", *, lines: bool = False) -> Text:
    """Return `value` as literal text, with its control characters made visible.

    Each character maps to exactly one character, so offsets into the text stay valid.

    Args:
        value: Any object, which is converted with `str`.
        style: A Rich style for the whole text.
        lines: Whether to keep line breaks, instead of showing them as "↵".
    """
    return Text(
        str(value).translate(_MULTILINE_CONTROL_REPLACEMENTS if lines else _CONTROL_REPLACEMENTS),
        style,
    )


def align_columns(rows: Iterable[Sequence[object]]) -> list[str]:
    """Format `rows` as lines with aligned columns. Floats get four decimals."""
    columns = []
    for column in zip(*rows, strict=True):
        cells = [_format_cell(value).translate(_CONTROL_REPLACEMENTS) for value in column]
        widths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
        column_width = max(widths)
        columns.append(
            [cell + " " * (column_width - width) for cell, width in zip(cells, widths, strict=True)]
        )
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def format_side_by_side(left: str, right: str, width: int) -> list[str]:
    """Format two texts as columns, each wrapped to half of `width`."""
    from rich.console import Console

    column_width = max((width - 3) // 2, 2)
    console = Console()
    columns = [
        to_plain_text(text, lines=True).wrap(console, column_width) for text in (left, right)
    ]
    rows = zip_longest(*([line.plain for line in column] for column in columns), fillvalue="")
    return [f"{set_cell_size(first, column_width)} │ {second}".rstrip() for first, second in rows]


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "" if value is None else str(value)


def format_bar(fraction: float, width: int) -> str:
    """Draw a bar that fills `fraction` of `width` cells, in eighths of a cell, with padding."""
    full, eighths = divmod(max(1, round(fraction * width * 8)), 8)
    return ("█" * full + " ▏▎▍▌▋▊▉"[eighths].strip()).ljust(width)


def format_duration(seconds: float) -> str:
    """Format a duration in its two largest units, such as "1h05m" or "3m20s"."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def format_size(byte_count: int) -> str:
    """Format a number of bytes in binary units, such as "1.5 GB"."""
    power = min(max(byte_count, 1).bit_length() - 1, 40) // 10
    return f"{byte_count / 1024**power:.{min(power, 1)}f} {['B', 'KB', 'MB', 'GB', 'TB'][power]}"


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
