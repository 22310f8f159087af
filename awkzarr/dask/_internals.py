"""The calls that use private or undocumented names of dask-awkward."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dask_awkward import Array, Scalar


def map_without_meta(
    array: "Array", function: Callable[..., object], label: str, token: str
) -> "Array":
    """Call `map_partitions` with a function whose results are not arrays.

    The new collection must claim some type. It claims the input's, which only `_meta` gives without
    computing anything.
    """
    return array.map_partitions(function, label=label, token=token, meta=array._meta)


def scalar_from_partitions(array: "Array", function: Callable[..., object], name: str) -> "Scalar":
    """Return a Scalar whose value is `function(*partitions)`.

    A Scalar takes part in column projection, and no public call makes one. A Delayed would be
    projected apart from the collections that it is computed with.
    """
    from dask.highlevelgraph import HighLevelGraph
    from dask_awkward.layers import AwkwardMaterializedLayer
    from dask_awkward.lib.core import new_scalar_object

    tasks = {(name, 0): (function, *array.__dask_keys__())}
    layer = AwkwardMaterializedLayer(tasks, previous_layer_names=[array.name])
    graph = HighLevelGraph.from_collections(name, layer, dependencies=[array])
    # A Scalar must claim a numeric type, whatever its value is.
    return new_scalar_object(graph, name, dtype="f8")
