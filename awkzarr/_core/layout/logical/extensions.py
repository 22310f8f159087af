"""Arrow's extension types, such as tensors and pandas' periods, and Arrow's maps."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from awkzarr._core.errors import quoted
from awkzarr._core.layout.logical.base import (
    ARROW,
    METADATA,
    Incompatible,
    LogicalType,
    Parameters,
    arrow_words,
)
from awkzarr._core.layout.node import Kind, Path

#: The keys of an Arrow field's metadata that state its extension type.
EXTENSION_NAME, EXTENSION_METADATA = "ARROW:extension:name", "ARROW:extension:metadata"
GEOARROW = "geoarrow."
PERIOD, INTERVAL, UUID = "pandas.period", "pandas.interval", "arrow.uuid"

# The types whose stored values are what Python would show, such as the text of some JSON.
_SHOWN_AS_STORED = ("arrow.json", UUID)
# The types whose stored values are codes: a period is a count of months or days.
_CODED = (PERIOD,)
# The types that plain values cannot join: the values would be misread, or would make the storage
# wider than the type allows.
_STRICT = (PERIOD, INTERVAL, "arrow.bool8")


def stated_extension(parameters: Parameters) -> tuple[str, str | bytes] | None:
    """Return the name and the serialized settings of the extension type in some parameters."""
    marks = parameters.get(METADATA)
    if isinstance(marks, dict) and isinstance(name := marks.get(EXTENSION_NAME), str):
        settings = marks.get(EXTENSION_METADATA)
        return name, settings if isinstance(settings, str | bytes) else ""
    return None


@dataclass(frozen=True)
class Extension(LogicalType):
    """An extension type of Arrow that is no geometry. It is stored as its storage type is."""

    name: str
    #: The type's own serialization of its settings, such as `{"shape":[2,3]}`.
    settings: str | bytes

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        found = stated_extension(parameters)
        return cls(*found) if found and not found[0].startswith(GEOARROW) else None

    def parameters(self) -> dict[str, Any]:
        return {METADATA: {EXTENSION_METADATA: self.settings, EXTENSION_NAME: self.name}}

    def __str__(self) -> str:
        if self.name == PERIOD and (frequency := self.setting("freq")):
            return f"period[{frequency!s:.100}]"
        if self.name == INTERVAL and (closed := self.setting("closed")):
            return f"interval[{self.setting('subtype')!s:.100}, {closed!s:.100}]"
        return f"{self.name} {self.settings!s:.100}".strip()

    def setting(self, key: str) -> Any:
        """Return one setting, such as a period's "freq", or None if the type has no such JSON."""
        settings = self._identity()[1]
        return settings.get(key) if isinstance(settings, dict) else None

    @property
    def is_coded(self) -> bool:
        return self.name in _CODED

    def _identity(self) -> tuple[str, Any]:
        """Return a value that is equal for equal types, however their JSON is laid out."""
        with suppress(ValueError, RecursionError):
            match settings := json.loads(self.settings):
                case {"permutation": list(axes)} if axes == list(range(len(axes))):
                    # A permutation that changes nothing is a tensor's default.
                    del settings["permutation"]
            return self.name, settings
        return self.name, self.settings

    @classmethod
    def join(cls, old: Self | None, new: Self | None) -> Self | None:
        if old and (old._identity() == new._identity() if new else old.name not in _STRICT):
            return old
        if not old and new and new.name in _SHOWN_AS_STORED:
            return None
        ours, theirs = (quoted(str(one)) if one else "plain values" for one in (old, new))
        raise Incompatible(
            f"Their types are {ours} and {theirs}. Convert the new rows to the column's type, "
            "in pandas or Arrow."
        )

    def result_of(self, operation: str, other: LogicalType | None) -> LogicalType | None:
        if isinstance(other, Extension) and self._identity() != other._identity():
            raise Incompatible(f"{operation} does not work on {self} and {other}")
        if not self.is_coded:
            return None
        if isinstance(other, Extension) and operation in ("==", "!=", "<", "<=", ">", ">="):
            return None
        raise Incompatible(f"{operation} does not work on {self}. Pass a function instead")


@dataclass(frozen=True)
class Map(LogicalType):
    """Arrow's map, stored as a list of records with `key` and `value`."""

    keys_sorted: bool = False

    stored_as = Kind.LIST

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        words = arrow_words(parameters)
        return cls(words == "sorted map") if words in ("map", "sorted map") else None

    def parameters(self) -> dict[str, Any]:
        return {ARROW: "sorted map" if self.keys_sorted else "map"}

    def __str__(self) -> str:
        return "map"

    def needs_field(self, path: Path) -> bool:
        """Leave the fields inside `value` free, since a map stays a map whatever its values are."""
        return not (len(path) > 1 and path[0] == "value")

    def for_plain_values(self) -> Self:
        return type(self)()

    @classmethod
    def join(cls, old: Self | None, new: Self | None) -> Self | None:
        """Join two maps as a map. A map and plain lists of pairs give plain lists."""
        return cls(old.keys_sorted and new.keys_sorted) if old and new else None
