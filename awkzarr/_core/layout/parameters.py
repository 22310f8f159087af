"""When the parameters of two nodes say the same thing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from awkzarr._core.layout.base import Node

#: The width of NumPy's fixed-width strings, which widens as their dtype would.
WIDTH = "awkzarr.width"


def comparable(value: Any) -> Any:
    """A stand-in on which `==` works, even if the parameters hold NaN or NumPy arrays."""
    if isinstance(value, Mapping):
        return {key: comparable(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return comparable(value.tolist()) if value.dtype.kind in "biufSU" else repr(value)
    return "NaN" if value != value else value


def of_values(node: Node) -> dict[str, Any]:
    """The parameters that must agree for values to join, wherever around an option they stand."""
    found = node.content.parameters | node.parameters if node.is_wrapper else node.parameters
    return comparable(found | {WIDTH: True} if WIDTH in found else found)  # type: ignore[no-any-return]
