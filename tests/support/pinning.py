"""Writes an interface as lines of text, and compares those with a pinned file."""

import dataclasses
import inspect


def of_function(name, function):
    """A line for each argument, so that a new keyword only adds a line."""
    yield f"{name}()"
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        if not one.name.startswith("_") and one.name != "self":
            where = place if one.kind is one.POSITIONAL_OR_KEYWORD else one.kind.description
            default = "" if one.default is one.empty else f"={one.default!r}"
            yield f"{name}({one.name}{default}) {where}"


def of_class(name, kind):
    bases = [base.__name__ for base in kind.__bases__]
    yield f"class {name}({', '.join(bases) or 'object'})"
    fields = (
        [one.name for one in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    )
    members = vars(kind)
    for member in sorted({*members, *fields}):
        if inspect.isfunction(value := members.get(member)) and not member.startswith("_"):
            yield from of_function(f"{name}.{member}", value)
        elif not member.startswith("_"):
            yield f"{name}.{member}"


def of_module(module):
    for name in module.__all__:
        value, name = getattr(module, name), f"{module.__name__}.{name}"
        yield from (of_class if inspect.isclass(value) else of_function)(name, value)


def assert_pinned(lines, file):
    pinned, now = set(file.read_text().splitlines()), set(lines)
    assert sorted(pinned - now) == [], "released names, arguments and defaults must stay"
    assert sorted(now - pinned) == [], f"add what is new to {file}"
