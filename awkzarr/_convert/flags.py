"""Naming an option in a message: as a flag for the command, and as a keyword for Python."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_command = ContextVar("is_command", default=False)
# The keywords that are not their flags' own names.
_KEYWORDS = {"--at": "version", "--from": "input_format", "--to": "output_format"}
_SWITCHES = {
    "--append",
    "--overwrite",
    "--evolve",
    "--nest",
    "--skip-unreadable",
    "--bundle",
    "--quotes",
}


@contextmanager
def naming_flags() -> Iterator[None]:
    """Make the messages that arise in a block name the command's flags."""
    token = _is_command.set(True)
    try:
        yield
    finally:
        _is_command.reset(token)


def flag(name: str, value: str | int | dict[str, str] | None = None) -> str:
    """Return an option as the caller would write it: `--header-line 3` or `header_line=3`."""
    if _is_command.get():
        if isinstance(value, dict):
            value = "=".join(next(iter(value.items())))
        is_bare = value is None or str(value).isalnum()
        return name if value is None else f"{name} {value if is_bare else repr(value)}"
    keyword = _KEYWORDS.get(name, name.removeprefix("--").removeprefix("no-").replace("-", "_"))
    if name in _SWITCHES or name.startswith("--no-"):
        return f"{keyword}={name in _SWITCHES}"
    return f"{keyword}={'' if value is None else json.dumps(value)}"
