"""Private and undocumented names of dask-awkward, which is imported only when these are called."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dask_awkward import Array, Scalar


def map_without_meta(
    array: "Array", function: Callable[..., object], label: str, token: str
) -> "Array":
    """`map_partitions` for a function that gives no arrays.

    Its result must claim some type, and only `_meta` has the input's without computing anything.
    """
    return array.map_partitions(function, label=label, token=token, meta=array._meta)


def scalar_from_partitions(array: "Array", function: Callable[..., object], name: str) -> "Scalar":
    """The value of `function(*partitions)`, as a collection that takes part in column projection.

    No public call makes one: a Delayed would be projected apart from what it is computed with.
    """
    from dask.highlevelgraph import HighLevelGraph
    from dask_awkward.layers import AwkwardMaterializedLayer
    from dask_awkward.lib.core import new_scalar_object

    tasks = {(name, 0): (function, *array.__dask_keys__())}
    layer = AwkwardMaterializedLayer(tasks, previous_layer_names=[array.name])
    graph = HighLevelGraph.from_collections(name, layer, dependencies=[array])
    # A Scalar must claim a numeric type, whatever it gives.
    return new_scalar_object(graph, name, dtype="f8")
