"""PyTorch datasets: `Rows` for any sampler, and `Batches`, which reads in blocks and can resume."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import awkward as ak
import numpy as np
import torch
import torch.distributed
import torch.utils.data

from awkzarr._api.dataset import Dataset
from awkzarr._core.filter import Expr
from awkzarr._core.layout.columns import Columns
from awkzarr._core.read.batches import Mixing, Share, batches_of, mixing_for, of_windows
from awkzarr._core.read.selecting import select
from awkzarr._core.read.view import View
from awkzarr._core.threads import cached_property
from awkzarr.torch import _bucketing, _checksums
from awkzarr.torch._collating import FILL_VALUES, only_row

# The shuffle's blocks are small enough for this many workers of each rank to get several each. The
# real number of workers is not used: ranks that differ in it would disagree on the order.
_USUAL_WORKERS = 16
_MOST_WORKERS = 1024

# The indexes into `Batches._shared`, a tensor that a DataLoader's workers share with its process. A
# "pass" is one iteration over the Batches, and a "state" is what `load_state_dict` was given. First
# come the epoch, and the two sizes of the `Mixing` that a state has set for that epoch.
_EPOCH, _BLOCK, _WINDOW = range(3)
# The loaded state's serial number (0 if none is in force), its batch, and its number of workers.
_STATE, _RESUME_AT, _RESUME_WORKERS = range(3, 6)
# Whether a pass has begun since the state was loaded, and the latest pass's first batch and number
# of workers. At `_FINISHED + n`, worker n marks the last pass that it ran to the end.
_HAS_BEGUN, _BEGAN_AT, _WORKERS, _FINISHED = range(6, 10)


def _view_of(dataset: Dataset, columns: Columns | None) -> View:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"pass a Dataset from awkzarr.open, not a {type(dataset).__name__}")
    return dataset._view.with_columns(columns)


def _with_fill_values(array: ak.Array, view: View) -> ak.Array:
    if fill_values := view.fill_values():
        array.attrs[FILL_VALUES] = fill_values
    return array


def _at_least(value: int, least: int, name: str) -> int:
    if operator.index(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


class Rows(torch.utils.data.Dataset[Any]):
    """A map-style dataset, for any sampler. A DataLoader reads each batch in one go.

    Parameters
    ----------
    dataset
        From `awkzarr.open`, or a selection of one.
    columns
        As in `awkzarr.from_zarr`.

    Examples
    --------
    >>> from torch.utils.data import DataLoader
    >>> rows = awkzarr.torch.Rows(awkzarr.to_zarr([[1], [2, 3], []], "rows.zarr"))
    >>> loader = DataLoader(rows, batch_size=2, collate_fn=awkzarr.torch.collate)
    >>> next(iter(loader))["values"].tolist()
    [[1, 0], [2, 3]]
    """

    def __init__(self, dataset: Dataset, *, columns: Columns | None = None) -> None:
        self._view = _view_of(dataset, columns)

    def __len__(self) -> int:
        return self._view.length

    def __getitem__(self, index: int) -> Any:
        """Return one row. An optional number comes as a 0-d masked array, for `collate`."""
        return only_row(self.__getitems__([operator.index(index)]))

    def __getitems__(self, indices: Sequence[int]) -> ak.Array:
        view = self._view
        return _with_fill_values(view.array(select(indices, view.length, view.name)), view)


class Batches(torch.utils.data.IterableDataset[ak.Array]):
    """An iterable dataset that reads in blocks, for a DataLoader with `batch_size=None`.

    Each rank gets `len(dataset) // world_size` rows in `len(self)` batches, and its workers
    share those batches. No row comes twice, and fewer than `world_size` rows are left out.

    Parameters
    ----------
    dataset, columns
        As in `Rows`.
    size
        Rows in each batch but a rank's last.
    shuffle
        As in `Dataset.batches`. The order follows from the seed, the epoch, and the numbers of
        ranks and workers.
    bucket_by
        An expression that gives a number for each row, such as `"len(tokens)"`. Rows with similar
        numbers share a batch, so that little padding is needed. They are sorted among thousands of
        a rank's rows at a time, and with `shuffle` those batches come in random order. The
        expression may use columns that `columns` leaves out.
    seed
        It must be the same on all ranks.
    drop_last
        Also leave out each rank's last batch if it is short.
    rank, world_size
        By default those of `torch.distributed` if it is initialized, or else 0 and 1.

    Examples
    --------
    >>> ds = awkzarr.to_zarr(list(range(5)), "ranks.zarr")
    >>> batches = awkzarr.torch.Batches(ds, 2, shuffle=False, rank=1, world_size=2)
    >>> [batch.to_list() for batch in batches]
    [[2, 3]]
    """

    def __init__(
        self,
        dataset: Dataset,
        size: int,
        *,
        columns: Columns | None = None,
        shuffle: bool = True,
        bucket_by: str | Expr | None = None,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if (rank is None) != (world_size is None):
            raise TypeError("give both rank and world_size, or neither")
        if rank is None or world_size is None:
            group = torch.distributed
            is_distributed = group.is_available() and group.is_initialized()
            rank, world_size = (
                (group.get_rank(), group.get_world_size()) if is_distributed else (0, 1)
            )
        self._view, self._size = _view_of(dataset, columns), _at_least(size, 1, "size")
        self._buckets = None if bucket_by is None else _bucketing.Buckets(dataset._view, bucket_by)
        self._rank = _at_least(rank, 0, "rank")
        self._world_size = _at_least(world_size, self._rank + 1, "world_size")
        self._shuffle, self._seed = bool(shuffle), _at_least(seed, 0, "seed")
        self._rows = self._view.length // self._world_size
        if drop_last:
            self._rows -= self._rows % self._size
        # Shared memory, since a persistent worker keeps the copy of this object that it began with.
        self._shared = torch.zeros(_FINISHED + _MOST_WORKERS, dtype=torch.int64)
        self._shared.share_memory_()
        #: This process's latest pass: its epoch, its first batch, and how many batches it yielded.
        self._pass = [0, 0, 0]
        #: The value that `_pass` starts with next time, if `load_state_dict` ran inside a worker.
        self._loaded: list[int] | None = None
        #: How many states this process has loaded, and how many passes it has begun.
        self._states = self._passes = 0

    def __len__(self) -> int:
        """The number of batches in an epoch, which is the same on every rank."""
        return -(-self._rows // self._size)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the passes to come. Call it before each pass.

        Give all ranks the same `epoch`. A loaded state stays in force if it is of this epoch.
        """
        if _at_least(epoch, 0, "epoch") != self._shared[_EPOCH]:
            self._shared.zero_()
            self._shared[_EPOCH] = epoch
            self._pass = [operator.index(epoch), 0, 0]

    def _settings(self) -> dict[str, int]:
        """Return the settings that must be unchanged for a saved state to mean the same place."""
        return {
            "rows": self._view.length,
            "size": self._size,
            "shuffle": self._shuffle,
            "seed": self._seed,
            "world_size": self._world_size,
            "selection": self._selection,
        } | (self._buckets.settings if self._buckets else {})

    @cached_property
    def _selection(self) -> int:
        return _checksums.of_rows(self._view)

    @cached_property
    def _own_mixing(self) -> Mixing:
        is_needed = (self._shuffle or self._buckets) and self._view.length
        return mixing_for(self._view) if is_needed else Mixing(0, 0)

    def _mixing(self) -> Mixing:
        """Return the shuffle's sizes: those of the loaded state, or else those for this dataset.

        The sizes follow from the bytes in a row, which change when fields are added or dropped.
        """
        loaded = Mixing(*self._shared[[_BLOCK, _WINDOW]].tolist())
        return loaded if all(loaded) else self._own_mixing

    def state_dict(self, taken: int | None = None) -> dict[str, int]:
        """The place that the latest pass has reached, for `load_state_dict`.

        Parameters
        ----------
        taken
            How many batches the loop has taken from the DataLoader in this pass. It is needed if
            the DataLoader has workers, as they read ahead. torchdata's `StatefulDataLoader` asks
            each worker, and needs none.
        """
        epoch, began_at, given = self._pass
        order = self._settings() | self._mixing()._asdict()
        if (worker := torch.utils.data.get_worker_info()) is not None:
            place = {"batch": began_at, "workers": worker.num_workers, "given": given}
            return order | {"epoch": epoch} | place
        shared = self._shared[:_FINISHED].tolist()
        epoch, began_at, workers = shared[_EPOCH], shared[_BEGAN_AT], shared[_WORKERS]
        if shared[_STATE] and not shared[_HAS_BEGUN]:
            began_at, workers, taken = shared[_RESUME_AT], shared[_RESUME_WORKERS], taken or 0
        elif taken is None and workers:
            raise ValueError(
                "workers read ahead, so only the loop knows how many batches it has taken from "
                "the DataLoader. Pass that number: state_dict(taken)."
            )
        batch = began_at + (given if taken is None else _at_least(taken, 0, "taken"))
        if batch > len(self):
            raise ValueError(f"this pass has only {len(self) - began_at} batches, not {taken}")
        return order | {"epoch": epoch, "batch": batch, "workers": workers}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass go on from a state, without reading the batches before it.

        A state from one rank serves all. The DataLoader must have as many workers as before.
        A selection must have the same rows of its dataset, in the same order. Fields may have been
        added or dropped since. With `bucket_by`, the order depends on the values, so it needs the
        same `items=`, and the same version but for tags, attrs, indexes and vacuums.

        An `iter(loader)` that takes nothing leaves the state in force. Workers read ahead, so with
        them it holds until all have run out of batches, or until `set_epoch` names another epoch.
        """
        settings = self._settings()
        if state.get("bucket_by") != settings.get("bucket_by"):
            raise ValueError(
                "the state is for another bucket_by, or for that of other fields or items=, so its "
                "order is another"
            )
        if state.get("values") != settings.get("values"):
            version = state["version"]
            which = f"with version={version}" if version >= 0 else "at the versions that it had"
            raise ValueError(
                "the state is for other values, or ones that have been rewritten since, and "
                f"bucket_by orders the rows by those. Open the state's dataset {which}."
            )
        for name in ("rows", "size", "shuffle", "seed", "world_size"):
            if state[name] != (value := settings[name]):
                raise ValueError(f"the state is for {name}={state[name]}, and this has {value}")
        # A state need not name its selection.
        if state.get("selection", self._selection) != self._selection:
            raise ValueError(
                "the state is for another selection of rows, or another order of them. Select as "
                "before, from the same version if rows have been changed since."
            )
        self._shared[_EPOCH] = state["epoch"]
        self._shared[_BLOCK], self._shared[_WINDOW] = (state.get(key, 0) for key in Mixing._fields)
        if torch.utils.data.get_worker_info() is not None:
            self._loaded = [state["epoch"], state["batch"], state["given"]]
            return
        self._states += 1
        self._shared[_RESUME_AT], self._shared[_RESUME_WORKERS] = state["batch"], state["workers"]
        self._shared[_STATE], self._shared[_HAS_BEGUN] = self._states, 0

    def __iter__(self) -> Iterator[ak.Array]:
        worker = torch.utils.data.get_worker_info()
        index, workers = (0, 0) if worker is None else (worker.id, worker.num_workers)
        state, self._passes = int(self._shared[_STATE]), self._passes + 1
        start = self._resumed_at(workers) if state else 0
        self._pass, self._loaded = self._loaded or [int(self._shared[_EPOCH]), start, 0], None
        self._shared[_BEGAN_AT], self._shared[_WORKERS] = self._pass[1], workers
        self._shared[_HAS_BEGUN], self._shared[_FINISHED + index] = 1, 0
        batches = self._batches(index, max(workers, 1), self._pass)
        if worker is None:
            return self._in_this_process(batches, state)
        # A number that identifies this pass. All its workers compute the same number, whether they
        # are persistent or were started with new seeds.
        mark = (worker.seed - index + self._passes) % 2**62 + 1
        return self._in_worker(batches, state, index, workers, mark)

    def _resumed_at(self, workers: int) -> int:
        """Return the loaded state's batch. It raises if the number of workers has changed."""
        start, needed = int(self._shared[_RESUME_AT]), int(self._shared[_RESUME_WORKERS])
        if 0 < start < len(self) and max(needed, 1) != max(workers, 1):
            raise ValueError(
                f"the state is for num_workers={needed}, and with {workers} the order is another"
            )
        return start

    def _use_up(self, state: int) -> None:
        """Stop applying the state with this serial number. A state loaded since stays in force."""
        if self._shared[_STATE] == state:
            self._shared[_STATE] = 0

    def _in_this_process(self, batches: Iterator[ak.Array], state: int) -> Iterator[ak.Array]:
        """Yield the batches. The state is used up only when the loop asks for the first batch."""
        self._use_up(state)
        yield from batches

    def _in_worker(
        self, batches: Iterator[ak.Array], state: int, index: int, workers: int, mark: int
    ) -> Iterator[ak.Array]:
        """Yield a worker's batches, and use up the state once all workers have run out.

        A worker reads ahead, so being asked for a batch does not show that the loop has taken any.
        """
        yield from batches
        self._shared[_FINISHED + index] = mark
        if (self._shared[_FINISHED : _FINISHED + workers] == mark).all():
            self._use_up(state)

    def _batches(self, worker: int, workers: int, state: list[int]) -> Iterator[ak.Array]:
        """Yield the batches of one worker's share of this rank's rows. `state` is `self._pass`.

        A DataLoader asks its workers in turn, so a rank's batch `n` belongs to share `n % workers`.
        It always asks worker 0 first, so in a resumed pass worker 0 takes the share of the next
        batch.
        """
        epoch, start, given = state
        number = (start + worker) % workers

        def batches_in(share: int, count: int) -> int:
            """Return how many of a rank's first `count` batches belong to a share."""
            return len(range(share, count, workers))

        # The share with the last batch takes the rank's last rows, as that batch may be short.
        order = [(len(self) + one) % workers for one in range(workers)]
        before = sum(batches_in(one, len(self)) for one in order[: order.index(number)])
        first, last = (
            self._rank * self._rows + min(count * self._size, self._rows)
            for count in (before, before + batches_in(number, len(self)))
        )
        share = Share(first, last, self._rank * workers + number, self._world_size * _USUAL_WORKERS)
        random = np.random.default_rng([self._seed, epoch]) if self._shuffle else None
        skipped = batches_in(number, start) + given
        if self._buckets is None:
            found = batches_of(self._view, self._size, share, random, skipped, self._mixing())
        else:
            wanted = slice(skipped, None, 1)
            if self._rows < _bucketing.FEWEST_POOL_ROWS * workers:
                # A share alone has too few like rows. So each worker sorts all of the rank's rows
                # in the same way, and reads only its own batches.
                first = self._rank * self._rows
                share = Share(first, first + self._rows, self._rank, share.among)
                wanted = slice(number + skipped * workers, None, workers)
            windows = self._buckets.windows(self._size, share, random, wanted, self._mixing())
            found = of_windows(self._view, windows, self._size)
        for batch in found:
            state[2] += 1
            yield _with_fill_values(batch, self._view)
