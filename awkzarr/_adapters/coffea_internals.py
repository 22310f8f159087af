"""How coffea's events lead back to the file that they were read from. coffea is not imported."""

import sys
from collections.abc import Collection, Mapping
from typing import Any

import awkward as ak

#: The attr whose method `events()` gives the collections that cross-references lead to.
FACTORY = "@events_factory"


def as_in_the_file(attrs: Mapping[str, Any], name: str, fields: Collection[str]) -> ak.Array | None:
    """Read a top-level column anew, with only some `fields` if it is a collection.

    `factory.events()` will not do: it gives the user's own array, which `events["Jet"] = ...`
    changes in place. The result is None if the file has no such column.
    """
    top, factory = attrs["@form"], attrs[FACTORY]
    if name not in top["fields"]:
        return None
    form = ak.forms.from_dict(top["contents"][top["fields"].index(name)])
    return ak.from_buffers(
        form.select_columns(list(fields)) if fields else form,
        len(factory),
        factory._mapping,
        attrs["@buffer_key"],
        byteorder="<" if sys.byteorder == "little" else ">",
    )
