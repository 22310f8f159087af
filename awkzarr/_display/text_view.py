"""A dataset as a tree, for a terminal."""

from collections.abc import Iterator, Sequence

from awkzarr._core.errors import printable
from awkzarr._display import branches, terminal, wording
from awkzarr._display.branches import Branch
from awkzarr._display.columns import ColumnSummary
from awkzarr._display.overview import Overview

_MOST_LINES = 60
_FEWEST_SIBLINGS = 6
_MOST_ATTRS = 10
_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 8
_HEADER = ("field", "type", "list lengths", "values", "missing", "stored")
# Below this width there is no room for histograms.
_ROOMY = 100


def _spark(histogram: Sequence[float]) -> str:
    counts = wording.bars(histogram, _MOST_BARS)
    bars = (_BARS[round(count / max(counts) * 7)] if count else " " for count in counts)
    return "".join(bars).ljust(_MOST_BARS)


def _cells(column: ColumnSummary, *, roomy: bool) -> list[str]:
    lists, lengths, values = wording.varying(column), "", wording.values(column)
    if lists:
        first = lists[0]
        lengths = wording.lengths(first) if roomy and len(lists) == 1 else wording.spans(lists)
        if roomy:
            lengths = f"{_spark(first.histogram if first.min != first.max else ())} {lengths}"
    return [
        wording.with_units(column.type, column),
        lengths,
        f"{_spark(column.bin_shares)} {values}" if roomy and column.bin_shares else values,
        wording.missing(column),
        wording.size(column.stored_bytes),
    ]


def _lines(
    some: Sequence[Branch], room: int, indent: str | None = None
) -> Iterator[tuple[str, ColumnSummary | None]]:
    """Each line's start and its column. Siblings come before what is below them."""
    shown = some if len(some) <= room + 1 else some[:room]
    needs = [0 if one.is_family else branches.line_count(one.children) for one in shown]
    spare, each = room - len(shown), max(needs, default=0)
    while each > _FEWEST_SIBLINGS and sum(min(need, each) for need in needs) > spare:
        each = min(each - 1, spare)
    for i, (branch, need) in enumerate(zip(shown, needs, strict=True)):
        last = i == len(some) - 1
        stem = "" if indent is None else indent + ("└ " if last else "├ ")
        allowed = min(need, max(each, _FEWEST_SIBLINGS), spare)
        hidden = " …" if need and allowed <= 0 else ""
        yield stem + branch.label + hidden, branch.column
        if allowed > 0:
            spare -= allowed
            deeper = "" if indent is None else indent + ("  " if last else "│ ")
            yield from _lines(branch.children, allowed, deeper)
    if rest := some[len(shown) :]:
        count = sum(len(one.children) if one.is_family else 1 for one in rest)
        yield f"{'' if indent is None else indent + '└ '}… {count:,} more", None


def heading(overview: Overview, kind: str) -> list[str]:
    lines = [f"<awkzarr.{kind} {wording.title(overview)}>", ", ".join(wording.facts(overview))]
    return [printable(line) for line in (*lines, overview.note, wording.advice(overview)) if line]


def render(overview: Overview, most_lines: int = _MOST_LINES, *, whole: bool = False) -> str:
    """With `whole`, it takes as many lines as it needs."""
    most, rows, top = terminal.columns(), [list(_HEADER)], branches.top(overview)
    for start, column in _lines(top, branches.line_count(top) if whole else most_lines):
        rows.append([start, *(_cells(column, roomy=most >= _ROOMY) if column else [""] * 5)])
    lines = [*heading(overview, "Dataset"), ""]
    lines += terminal.table(rows, right=(4, 5), most=most, flexible=(0, 1, 2, 3))
    if attrs := list(overview.view.source.attrs().items()):
        lines += ["", "attrs"]
        for key, value in attrs[:_MOST_ATTRS]:
            lines.append(terminal.cut(f"  {key}: {wording.attribute(value)}", most))
        if len(attrs) > _MOST_ATTRS:
            lines.append(f"  … {len(attrs) - _MOST_ATTRS:,} more")
    return "\n".join(lines)
