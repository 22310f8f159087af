"""Attrs, forms and fill values as the JSON data that documents hold, bit for bit.

One encoding serves all Python and NumPy values. JSON's floats are avoided because
checksums must survive tools that parse a document and print it again.
"""

import hashlib
import math
import re
import struct
import zlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Self

import msgspec
import numpy as np

from awkzarr._core.errors import Malformed, checking_json, column_name, printable, quoted
from awkzarr._core.layout import forms
from awkzarr._core.layout.node import Node, Path
from awkzarr._core.threads import cached_property

MAX_DEPTH = 64
_EXACT_INTEGER = 2**53
# A form whose text is longer than this is not kept in memory once its dataset is closed.
_KEPT_FORM_BYTES = 1 << 20
_CHANGEABLE = frozenset({dict, list, tuple, np.ndarray, np.void})
_DTYPE = re.compile(r"[<>|][biufcSUV][0-9]{1,9}|[<>][mM]8(\[[0-9]{0,9}[a-zA-Z]{1,2}\])?")


def digest_of(text: bytes) -> str:
    """Return the first 16 hex digits of the SHA-256 of a text."""
    return hashlib.sha256(text).hexdigest()[:16]


def is_unicode(text: str) -> bool:
    """Whether a string is free of lone surrogates, which an undecodable file name has."""
    return text.isascii() or not re.search("[\ud800-\udfff]", text)


def _float_text(value: float) -> str:
    return repr(value) if value == value else "0x" + struct.pack(">d", value).hex()


def _float(text: str) -> float:
    if text.startswith("0x"):
        return float(struct.unpack(">d", bytes.fromhex(text[2:]))[0])
    return float(text)


def encode(value: Any, where: str, depth: int = 0) -> Any:
    """Return a value as JSON data. Errors call the value `where`, such as `attrs["unit"]`."""
    if depth > MAX_DEPTH:
        raise ValueError(f"{where} is nested more than {MAX_DEPTH} deep, or holds itself")
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, np.generic) or type(value) is np.ndarray:
        array = np.asarray(value)
        if array.dtype.names is None and _DTYPE.fullmatch(array.dtype.str):
            shape = {"shape": list(array.shape)} if isinstance(value, np.ndarray) else {}
            return {"$": "numpy", "dtype": array.dtype.str, **shape, "value": array.tobytes().hex()}
    elif isinstance(value, str):
        if is_unicode(value):
            return str.__str__(value)
        return {"$": "str", "value": value.encode("utf-8", "surrogatepass").hex()}
    elif isinstance(value, int):
        return int(value) if abs(value) < _EXACT_INTEGER else {"$": "int", "value": hex(value)}
    elif isinstance(value, float):
        return {"$": "float", "value": _float_text(float(value))}
    elif isinstance(value, complex):
        return {"$": "complex", "value": [_float_text(value.real), _float_text(value.imag)]}
    elif isinstance(value, bytes):
        return {"$": "bytes", "value": value.hex()}
    elif isinstance(value, list | tuple):
        items = [encode(item, f"{where}[{i}]", depth + 1) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"$": "tuple", "value": items}
    elif isinstance(value, Mapping):
        pairs = [
            [
                encode(key, f"a key of {where}", depth + 1),
                encode(item, f"{where}[{key!r}]", depth + 1),
            ]
            for key, item in value.items()
        ]
        if all(isinstance(key, str) and key != "$" for key, _ in pairs):
            return dict(pairs)
        return {"$": "dict", "value": pairs}
    raise TypeError(
        f"cannot store {printable(where)}, which is a {type(value).__name__}. Use None, booleans, "
        "numbers, strings, bytes, lists, tuples, dicts or plain NumPy values; attrs whose name "
        'starts with "@" are left out.'
    )


def decode(data: Any) -> Any:
    """Return the value that `encode` turned into `data`. Bad data raises `Malformed`."""
    with checking_json():
        return _decode(data)


def _decode(data: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"a value is nested more than {MAX_DEPTH} deep")
    if isinstance(data, list):
        return [_decode(item, depth + 1) for item in data]
    if not isinstance(data, dict):
        return data
    if "$" not in data:
        return {key: _decode(item, depth + 1) for key, item in data.items()}
    value = data["value"]
    match data["$"]:
        case "str":
            return bytes.fromhex(value).decode("utf-8", "surrogatepass")
        case "int":
            return int(value, 16)
        case "float":
            return _float(value)
        case "complex":
            return complex(*map(_float, value))
        case "bytes":
            return bytes.fromhex(value)
        case "tuple":
            return tuple(_decode(item, depth + 1) for item in value)
        case "dict":
            return {_decode(key, depth + 1): _decode(item, depth + 1) for key, item in value}
        case "numpy" if _DTYPE.fullmatch(data["dtype"]):
            dtype, raw, shape = np.dtype(data["dtype"]), bytes.fromhex(value), data.get("shape", [])
            if math.prod(shape) * dtype.itemsize != len(raw) or (any(shape) and not dtype.itemsize):
                raise ValueError("a NumPy value has the wrong number of bytes")
            if dtype.kind == "U" and (np.frombuffer(raw, f"{dtype.str[0]}u4") > 0x10FFFF).any():
                raise ValueError("a NumPy string is not Unicode")
            array = np.frombuffer(bytearray(raw), dtype) if raw else np.zeros(shape, dtype)
            return array.reshape(shape) if "shape" in data else array.reshape(())[()]
    raise ValueError(f"{data['$']!r} is no known kind of value")


def _decode_parameters(data: Any) -> Any:
    # Each field of a wide form may have a description, and texts stand for themselves.
    for key, value in data.items():
        if type(value) is not str or key == "$":
            return _decode(data)
    return data


def copied(value: Any) -> Any:
    """Return a deep copy of a decoded value, much quicker than `copy.deepcopy` does."""
    kind = type(value)
    if kind is dict:
        return {key: copied(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind(map(copied, value) if _CHANGEABLE.intersection(map(type, value)) else value)
    return value.copy() if kind in _CHANGEABLE else value


def encode_attrs(attrs: Mapping[str, Any]) -> Any:
    """Return attrs as JSON data, without the names that start with "@", which are transient."""
    for key in attrs:
        if not isinstance(key, str):
            raise TypeError(f"the names of attrs must be strings, not {key!r}")
    kept = {key: value for key, value in attrs.items() if not key.startswith("@")}
    _check_named_axes(kept, ValueError)
    return encode(kept, "attrs")


def decode_attrs(data: Any) -> dict[str, Any]:
    attrs = decode(data)
    if not isinstance(attrs, dict) or set(map(type, attrs)) - {str}:
        raise Malformed("attrs must map names to values")
    _check_named_axes(attrs, Malformed)
    return attrs


def _check_named_axes(attrs: Mapping[str, Any], error: type[ValueError]) -> None:
    axes = attrs.get("__named_axis__", {})
    if not isinstance(axes, Mapping) or set(map(type, axes.values())) - {int}:
        raise error("named axes must map names to integers")


class _Encoded:
    """JSON data that is decoded on first use, and only once.

    A commit hands the form and the attrs that it does not change to the next manifest, so their
    decoded values last from one version to the next.
    """

    def __init__(self, data: Any) -> None:
        self.data = data

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, _Encoded) and other.data == self.data)


@lru_cache(maxsize=4)
def _form_from(text: bytes) -> Node:
    """Decode a form. Every read by path, and every append, meets its dataset's form again."""
    return forms.from_dict(msgspec.json.decode(text), _decode_parameters)


class EncodedForm(_Encoded):
    """A form as a document holds it."""

    @classmethod
    def of(cls, node: Node) -> Self:
        def parameters(given: dict[str, Any], path: Path) -> Any:
            return encode(given, f"{column_name(path)}: parameters")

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
        """The decoded form. Raises `Malformed` if the data is no valid form."""
        with checking_json():
            # Unlike `text`, this keeps the keys of parameters in their order.
            if len(as_given := msgspec.json.encode(self.data)) <= _KEPT_FORM_BYTES:
                return _form_from(as_given)
            return forms.from_dict(self.data, _decode_parameters)

    @cached_property
    def text(self) -> bytes:
        """The form as canonical JSON."""
        return msgspec.json.encode(self.data, order="sorted")

    @cached_property
    def digest(self) -> str:
        return digest_of(self.text)

    @cached_property
    def packed(self) -> bytes:
        """`text` compressed, as a part document holds it."""
        return zlib.compress(self.text, 1)


class EncodedAttrs(_Encoded):
    """A dataset's attrs as a document holds them."""

    @classmethod
    def of(cls, attrs: Mapping[str, Any]) -> Self:
        return cls(encode_attrs(attrs))

    @cached_property
    def _decoded(self) -> dict[str, Any]:
        return decode_attrs(self.data)

    def decoded(self) -> dict[str, Any]:
        """Return the attrs as a copy that the caller may change. Bad data raises `Malformed`."""
        attrs: dict[str, Any] = copied(self._decoded) if self._decoded else {}
        return attrs


def to_json(value: _Encoded) -> Any:
    """Let msgspec write an `EncodedForm` or `EncodedAttrs`, as its `enc_hook`."""
    return value.data


def from_json(kind: type[_Encoded], data: Any) -> _Encoded:
    """Let msgspec read an `EncodedForm` or `EncodedAttrs`, as its `dec_hook`."""
    return kind(data)
