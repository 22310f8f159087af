"""The errors that awkzarr raises where no built-in class fits, and help in wording them."""

import importlib
import json
from collections.abc import Iterable
from types import ModuleType
from typing import Any


class AwkzarrError(Exception):
    """Base class of awkzarr's own errors."""


class CorruptDataError(AwkzarrError):
    """A stored object is missing, cut, altered or impossible."""

    #: The object's key in the store, and what is wrong with it, if it is one object.
    key: str = ""
    problem: str = ""
    #: From `Dataset.verify`: a `Damage` for each damaged object.
    damage: tuple[Any, ...] = ()


class FormatVersionError(AwkzarrError):
    """The dataset was written in a format that this version cannot read."""


class TypeMismatchError(AwkzarrError):
    """New rows have a type that does not join the dataset's."""


class ConflictError(AwkzarrError):
    """Another writer changed the dataset in a way that rules this change out."""


class StaleDatasetError(AwkzarrError):
    """The data that an open Dataset refers to has been replaced."""


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(text: str) -> str:
    """A user's text in double quotes, safe to print."""
    return printable(json.dumps(text, ensure_ascii=False))


def column_name(path: Iterable[str]) -> str:
    """A path of field names as it appears in messages."""
    names = tuple(path)
    return quoted(".".join(names)) if names else "the top level"


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0].replace("_", "-")
        raise ImportError(
            f"{purpose} needs {package}. Run `pip install {package}`, "
            f'or `pip install ".[{extra}]"` in a clone of awkzarr.'
        ) from error
