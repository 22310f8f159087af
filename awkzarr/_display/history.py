"""What `awkzarr.history` returns."""

from dataclasses import dataclass
from datetime import datetime

from awkzarr._core.errors import quoted
from awkzarr._display import markup

_HEADER = ("version", "time (UTC)", "action", "rows", "data", "tags")
_MOST_HTML_ROWS = 200


@dataclass(frozen=True)
class Version:
    """A dataset as one commit left it.

    Attributes
    ----------
    version
        The commit's number, which `awkzarr.open` and `awkzarr.restore` take.
    time
        When it was committed, by its writer's clock. For a commit that stores no time, this is
        when its last part was begun, or None if that is not known either.
    action
        Such as `"append"`, `"delete"` or `"compact"`.
    rows
        How many rows the dataset then had.
    tags
        The tags that name this version now.
    readable
        False once `vacuum` or `mode="w"` has removed this version's data.
    """

    version: int
    time: datetime | None
    action: str
    rows: int
    tags: tuple[str, ...]
    readable: bool


def _cells(one: Version) -> list[str]:
    time = f"{one.time:%Y-%m-%d %H:%M:%S}" if one.time else ""
    data, tags = "" if one.readable else "gone", ", ".join(map(quoted, one.tags))
    return [str(one.version), time, one.action, f"{one.rows:,}", data, tags]


class History(tuple[Version, ...]):
    """A `Version` for each commit, oldest first. The history shows as a table."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "\n".join(markup.text_table([list(_HEADER), *map(_cells, self)], right=(0, 3)))

    def _repr_html_(self) -> str:
        shown = self[-_MOST_HTML_ROWS:]
        body = [markup.cells("td", _cells(one)) for one in shown]
        more = len(self) - len(shown)
        note = markup.note(f"… and {more:,} earlier ones, which print() shows." if more else None)
        return markup.html_table(markup.cells("th", _HEADER), body, bottom=note)
