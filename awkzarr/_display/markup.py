"""What all the HTML shares: escaping, the style sheets and the heading."""

import html
import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from awkzarr._errors import printable


def escaped(text: str, most: int = 500) -> str:
    """A user's text as HTML, for an element or a quoted attribute."""
    text = text if len(text) <= most else text[: most - 1] + "…"
    return html.escape(printable(text))


@cache
def static(name: str) -> str:
    return (files(__package__) / "static" / name).read_text("utf-8")


@cache
def style(*names: str) -> str:
    """Some style sheets, small, since a notebook keeps a copy with every output."""
    css = re.sub(r"/\*.*?\*/", "", "".join(map(static, names)), flags=re.DOTALL)
    return "<style>" + re.sub(r"\s*([{};,])\s*", r"\1", css) + "</style>"


def heading(kind: str, title: str, facts: Sequence[str]) -> str:
    listed = "".join(f"<span>{escaped(fact)}</span> " for fact in facts)
    return (
        f'<div class="akz-heading"><span class="akz-kind">{kind}</span> '
        f'<b>{escaped(title)}</b> <span class="akz-facts">{listed}</span></div>'
    )


def note(text: str | None, *, failed: bool = False) -> str:
    kind = "akz-note akz-failed" if failed else "akz-note"
    return f'<div class="{kind}">{escaped(text, 2000)}</div>' if text else ""


def table(header: Sequence[str], rows: Sequence[str], top: str = "", bottom: str = "") -> str:
    """A scrolling table of rows that are HTML already."""
    return (
        f'<div class="akz">{style("base.css", "table.css")}{top}<div class="akz-scroll"><table>'
        f"<thead><tr>{''.join(header)}</tr></thead>"
        f"<tbody>{''.join(f'<tr>{row}</tr>' for row in rows)}</tbody></table></div>{bottom}</div>"
    )
