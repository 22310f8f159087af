"""What the inputs hold and the output does not get, in a few lines for all inputs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from awkzarr._core.errors import listed
from awkzarr._display.wording import counted

_MOST_NAMES = 12
#: The kind for groups whose other members are unknown, as on a web server.
UNLISTED = "Unlisted groups"


class Leftover(NamedTuple):
    """One thing that is not copied, such as `Leftover("Trees", "Runs")`."""

    #: The first words of the line that lists all things of this kind.
    kind: str
    #: None for a thing that has no name, such as a dataset's history.
    name: str | None = None


def named(kind: str, names: Iterable[str]) -> set[Leftover]:
    return {Leftover(kind, name) for name in names}


def some_inputs(names: Sequence[str]) -> str:
    """The first input by its name, and the number of the others."""
    return names[0] + (f" and {counted(len(names) - 1, 'other input')}" if names[1:] else "")


def lines(by_input: Iterable[tuple[str, Iterable[Leftover]]]) -> list[str]:
    """A line for each kind of thing, given each input's name with its leftovers."""
    inputs, names = defaultdict[str, dict[str, None]](dict), defaultdict[str, set[str]](set)
    for source, leftovers in by_input:
        for kind, name in leftovers:
            inputs[kind][source] = None
            names[kind].update([] if name is None else [name])
    found = []
    for kind in sorted(inputs):
        source = some_inputs(list(inputs[kind]))
        line = f"{kind} not copied from {source}"
        if kind == UNLISTED:
            line = f"Any other groups and arrays not copied from {source}"
            line += ", where these groups could not be listed"
        if names[kind]:
            line += f": {listed(sorted(names[kind]), _MOST_NAMES)}"
        if len(names[kind]) > _MOST_NAMES:
            line += f" ({len(names[kind]):,} in all)"
        found.append(f"{line}.")
    return found
