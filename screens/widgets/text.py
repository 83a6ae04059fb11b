"""Text widgets that render only their visible lines, and escaping of user-supplied text."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size
from textual import events
from textual.content import Content
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.visual import Visual

from workbench.display import to_plain_text

MUTED = "$foreground 65%"
RULE = "$foreground 30%"
CURSOR = "bold on $primary 35%"


def escape_line(value: object, style: str = "") -> Content:
    """Escape `value` as one line of `Content`. `style` may use theme variables."""
    return Content.styled(to_plain_text(value).plain, style)


def truncate_middle(name: str, width: int, style: str = "") -> Content:
    """Pad or truncate `name` to `width` cells.

    The middle is removed, because labels often differ only at the end.
    """
    text = to_plain_text(name).plain
    if cell_len(text) > width > 4:
        head = set_cell_size(text, (width - 1) // 3).rstrip()
        tail = text[-width:]
        while cell_len(head + tail) >= width:
            tail = tail[1:]
        text = f"{head}…{tail}"
    return Content.styled(text, style).truncate(width, ellipsis=True, pad=True)


def get_max_width(names: Iterable[str]) -> int:
    """Return the width, in cells, of the widest of `names`."""
    return max((to_plain_text(name).cell_len for name in set(names)), default=0)


class LineView(ScrollView, can_focus=False, inherit_bindings=False):
    """A view that renders only its visible lines, and repaints only those that changed."""

    DEFAULT_CSS = """
    LineView {
        overflow: hidden hidden;
        scrollbar-size-vertical: 1;
        text-wrap: nowrap;
        text-overflow: ellipsis;
    }
    """

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._line_count = 0
        self._line_at: Callable[[int], Content] = lambda _: Content()
        self._rendered_lines: dict[int, Content] = {}

    def show_lines(self, lines: Sequence[Content]) -> None:
        self.show_lazily(len(lines), lines.__getitem__)

    def show_lazily(self, count: int, line_at: Callable[[int], Content]) -> None:
        """Show `count` lines, of which only the visible ones are ever built."""
        self._line_count = count
        self._line_at = line_at
        self.virtual_size = Size(0, count)
        if not self.size.height:
            # A hidden widget has no lines to compare, and would reappear with stale ones.
            self.refresh()
        for y, rendered in self._rendered_lines.items():
            if y < self.size.height and not rendered.is_same(self._get_visible_line(y)):
                self.refresh_line(y + self.scroll_offset.y)

    def render_line(self, y: int) -> Strip:
        line = self._rendered_lines[y] = self._get_visible_line(y)
        width = self.scrollable_content_region.width
        strips = Visual.to_strips(self, line, width, 1, self.visual_style, pad=True)
        return strips[0].simplify() if strips else Strip.blank(width, self.rich_style)

    def _get_visible_line(self, y: int) -> Content:
        index = y + self.scroll_offset.y
        return self._line_at(index) if index < self._line_count else Content()


def escape_paragraph(value: object, style: str = "") -> Content:
    """Escape `value` as `Content`, keeping its line breaks."""
    return Content.styled(to_plain_text(value, lines=True).plain, style)


class Prose(LineView):
    """Scrollable paragraphs, wrapped to the widget's width."""

    DEFAULT_CSS = "Prose { overflow-y: auto; }"

    def __init__(self, paragraphs: Sequence[Content] = (), *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.paragraphs = paragraphs

    def show(self, paragraphs: Sequence[Content]) -> None:
        self.paragraphs = paragraphs
        self._wrap_paragraphs()

    def scroll_to_top(self) -> None:
        """Scroll to the top."""
        if self.scroll_offset.y:
            self.scroll_home(animate=False, immediate=True)

    def scroll_lines(self, lines: int) -> None:
        """Scroll down by `lines`, or up if that is negative."""
        self.scroll_relative(y=lines, animate=False, immediate=True)

    def on_mount(self) -> None:
        self._wrap_paragraphs()

    def on_resize(self) -> None:
        self._wrap_paragraphs()

    def _wrap_paragraphs(self) -> None:
        # Reserve one cell for the scroll bar, so that showing or hiding it does not rewrap.
        width = max((self.size.width or self.app.size.width) - 1, 1)
        self.show_lines([line for content in self.paragraphs for line in content.wrap(width)])


class Menu(LineView):
    """A list with a cursor, which its parent moves. Items are rendered lazily."""

    DEFAULT_CSS = "Menu { overflow-y: auto; }"

    @dataclass
    class Clicked(Message):
        menu: Menu

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.cursor = 0
        # False while another list receives the keys.
        self.has_cursor = True
        self._item_count = 0
        self._item_at: Callable[[int], Content] = lambda _: Content()

    def show_items(self, items: Sequence[Content], cursor: int = 0) -> None:
        self.show_range(len(items), items.__getitem__, cursor)

    def show_range(self, length: int, item_at: Callable[[int], Content], cursor: int = 0) -> None:
        """Show `length` items, which `item_at` builds on demand, and move the cursor."""
        self._item_count = length
        self._item_at = item_at
        self.move_to(cursor)
        # The new length is laid out only after the next refresh.
        self.call_after_refresh(self._scroll_to_cursor)

    def move_to(self, index: int) -> None:
        """Move the cursor to `index`, clamped to the list, and scroll it into view."""
        self.cursor = max(0, min(index, self._item_count - 1))
        self.show_lazily(self._item_count, self._render_menu_item)
        self._scroll_to_cursor()

    def on_resize(self) -> None:
        self._scroll_to_cursor()

    def on_click(self, event: events.Click) -> None:
        self.move_to(self.scroll_offset.y + event.y)
        self.post_message(self.Clicked(self))

    def _scroll_to_cursor(self) -> None:
        if self.size.height:
            self.scroll_to_region(Region(0, self.cursor, 1, 1), animate=False, immediate=True)

    def _render_menu_item(self, index: int) -> Content:
        if index != self.cursor:
            return Content("  ") + self._item_at(index)
        if not self.has_cursor:
            return Content("▹ ") + self._item_at(index)
        line = Content("▸ ") + self._item_at(index)
        return line.truncate(self.scrollable_content_region.width, ellipsis=True, pad=True).stylize(
            CURSOR
        )
