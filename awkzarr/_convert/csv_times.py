"""Times in CSV files that are not ISO 8601, and the formats of `strptime` that read them."""

import re

from awkzarr._convert import UsageError
from awkzarr._convert.flags import flag
from awkzarr._core.errors import printable, quoted

_YEAR, _CLOCK = set("yYG"), set("HIMSTXfgp")
_KNOWN = _YEAR | _CLOCK | set("aAbBhdjmuwUVWz")
#: Dates such as 03/04/2024 and 4 Mar 2024.
LOCAL_DATE = r"^([0-9]{1,2}[-/. ]\w{1,3}[-/. ][0-9]{4}|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2})( |$)"


def _codes(time_format: str) -> set[str]:
    return set(re.findall("%-?(.?)", time_format)) - {"%"}


def has_date(time_format: str) -> bool:
    """Whether a format has a date, or only a time of day. Raise if it could give wrong times."""
    codes = _codes(time_format)
    if "Z" in codes:
        problem = (
            "has %Z, but a name such as BST stands for several zones. Use %z for an offset such as "
            "+0100, or write the name itself in the format to keep the local times"
        )
    elif "s" in codes:
        problem = "has %s. Read seconds since 1970 as int or float"
    elif unknown := codes - _KNOWN:
        problem = f"has %{min(unknown)}, which is unknown. Use codes such as %Y-%m-%d %H:%M:%S"
    elif not codes & _YEAR and not codes <= _CLOCK:
        problem = "has no year. Read such a column as text"
    else:
        return bool(codes & _YEAR)
    raise UsageError(printable(f"{flag('--types')}: the format {quoted(time_format)} {problem}."))


def as_iso(column: str, time_format: str | None) -> str:
    """Return DuckDB's SQL for a column, with the times of some format in ISO 8601."""
    if time_format is None:
        return column
    literal, codes = time_format.replace("'", "''"), _codes(time_format)
    time = f"try_strptime(trim({column}), '{literal}')"
    parts = ["%Y-%m-%d"] * has_date(time_format) + ["%H:%M:%S.%f"] * bool(codes & _CLOCK)
    if "z" in codes:
        time, parts = f"make_timestamp(epoch_us({time}))", ["%Y-%m-%d %H:%M:%S.%fZ"]
    text = f"strftime({time}, '{' '.join(parts)}')"
    if codes & {"Y", "G"}:
        # DuckDB's %Y takes "24" for the year 24. A year before 1000 must have its four digits.
        is_whole = f"year({time}) >= 1000 OR contains({column}, printf('%04d', year({time})))"
        text = f"CASE WHEN {is_whole} THEN {text} END"
    return f"coalesce({text}, {column}) AS {column}"


def format_like(cell: str) -> str:
    """Return a format for a cell that matches `LOCAL_DATE`, if its day comes first."""
    hour = "%I" if re.search("(?i)[AP]M", cell) else "%H"
    year = "%Y" if re.match(r"\w+\W\w+\W\d{4}", cell) else "%y"
    codes = iter(["%d", "%b" if re.match(r"\d+\W\D", cell) else "%m", year, hour, "%M", "%S", "%f"])
    found = re.sub(r"(?<=:\d\d)( ?)[-+]\d\d:?\d\d$", r"\1%z", re.sub("(?i)[AP]M$", "%p", cell))
    return re.sub(r"\d+|(?<=\d\W)[^\W\d]{3}(?=\W\d)", lambda _: next(codes, ""), found)
