"""Polars' notes in the metadata of Arrow's fields.

Polars trusts such a note over the data, so none is stored, and fresh ones are made on the way out.
"""

from collections.abc import Mapping
from typing import Any

#: In a field's metadata: the members of a Polars Enum.
POLARS_ENUM = "_PL_ENUM_VALUES2"


def without_polars(metadata: Mapping[Any, Any]) -> dict[Any, Any]:
    """A field's metadata, less Polars' notes."""
    return {key: value for key, value in metadata.items() if not str(key).startswith("_PL_")}


def polars_enum(members: list[str]) -> dict[str, str]:
    """The note that makes an Enum of a dictionary. Polars reads any other value as null."""
    if not members or len(set(members)) < len(members):
        return {}
    return {POLARS_ENUM: "".join(f"{len(one.encode())};{one}" for one in members)}
