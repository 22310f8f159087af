"""Forms and attrs as the JSON data that documents hold, each decoded at most once.

A commit passes on the objects that it does not change, and so what was decoded of them.
"""

from collections.abc import Mapping
from typing import Any, Self

import msgspec

from awkzarr._core.caching import cached_property
from awkzarr._core.errors import column_name, quoted
from awkzarr._core.format import values
from awkzarr._core.layout import forms
from awkzarr._core.layout.base import Node, Path
from awkzarr._core.malformed import checking_json


class _Encoded:
    def __init__(self, data: Any) -> None:
        self.data = data

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, type(self)) and other.data == self.data)


class EncodedForm(_Encoded):
    @classmethod
    def of(cls, node: Node) -> Self:
        def parameters(given: dict[str, Any], path: Path) -> Any:
            return values.encode(given, f"{column_name(path)}: parameters")

        forms.check_depth(node)
        data = forms.to_dict(node, parameters)
        try:
            msgspec.json.encode(data)
        except UnicodeError as error:
            name = quoted(error.args[1])
            raise ValueError(f"the field name {name} is not valid Unicode") from None
        return cls(data)

    @cached_property
    def node(self) -> Node:
        """`Malformed` if the data is no valid form."""
        with checking_json():
            return forms.from_dict(self.data, values.decode)

    @cached_property
    def text(self) -> bytes:
        """As canonical JSON."""
        return msgspec.json.encode(self.data, order="sorted")


class EncodedAttrs(_Encoded):
    @classmethod
    def of(cls, attrs: Mapping[str, Any]) -> Self:
        return cls(values.encode_attrs(attrs))

    @cached_property
    def _decoded(self) -> dict[str, Any]:
        return values.decode_attrs(self.data)

    def decoded(self) -> dict[str, Any]:
        """A copy that the caller may change. `Malformed` if the data is no valid attrs."""
        attrs: dict[str, Any] = values.copied(self._decoded)
        return attrs


def to_json(value: _Encoded) -> Any:
    """The `enc_hook` that lets msgspec write these."""
    return value.data


def from_json(kind: type[_Encoded], data: Any) -> _Encoded:
    """The `dec_hook` that lets msgspec read these."""
    return kind(data)
