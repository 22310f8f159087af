"""The handle that `awkzarr.open` returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypedDict, Unpack, overload

import awkward as ak
import numpy as np

from awkzarr._adapters.numpy_out import check_pad, to_numpy
from awkzarr._api import exports
from awkzarr._api.keys import given_keys
from awkzarr._api.row_choices import plain_index, plain_rows, plain_values
from awkzarr._core.errors import FormatVersionError, require
from awkzarr._core.filter import Expr
from awkzarr._core.layout.columns import Columns, fields_of
from awkzarr._core.maintain.verify import VerifyReport, verify
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Array, Ints
from awkzarr._core.read import by_key, indexing, selecting
from awkzarr._core.read.batches import Seed, batches
from awkzarr._core.read.item_cuts import Items
from awkzarr._core.read.selecting import RowSelection, Where
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._display import plot_images, plots, tree_view
from awkzarr._display.axes import Column
from awkzarr._display.description import Description, describe
from awkzarr._display.head import Head
from awkzarr._display.histograms import Bins
from awkzarr._display.plots import Canvas
from awkzarr._display.summaries import quick_overview

if TYPE_CHECKING:
    import pandas
    import pyarrow
    import xarray
    from matplotlib.axes import Axes

    from awkzarr._display.widget import Explorer

_ITERATION_ROWS = 4096


class ReadOptions(TypedDict, total=False):
    """The keywords of `Dataset.read` that do not affect its return type."""

    columns: Columns | None
    rows: RowSelection
    where: Where | None
    items: Items | None
    batch_size: int | None
    virtual: bool
    progress: bool | None
    behavior: Mapping[Any, Any] | None
    attrs: Mapping[str, Any] | None


class Dataset:
    """A stored array that is read as needed. Get one from `awkzarr.open`.

    It is a snapshot: later commits do not change it. It can be pickled, shared by threads and
    used after a fork. `ds["muons", "pt"]` is a narrower Dataset and reads nothing; with a row
    index, `ds[...]` reads what it needs and equals `array[...]`.

    Examples
    --------
    >>> ds = awkzarr.to_zarr([{"x": [1, 2]}, {"x": []}, {"x": [3]}], "small.zarr")
    >>> print(ds["x"].type)
    3 * var * int64
    >>> ds[[2, 0], "x"].to_list()
    [[3], [1, 2]]
    """

    __slots__ = ("_view",)

    def __init__(self, view: View) -> None:
        if not isinstance(view, View):
            raise TypeError("use awkzarr.open to get a Dataset")
        self._view = view

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._view,)

    def __len__(self) -> int:
        return self._view.length

    @property
    def form(self) -> ak.forms.Form:
        """The `ak.forms.Form` of what `read` returns."""
        return self._view.form

    @property
    def type(self) -> ak.types.ArrayType:
        """The `ak.types.ArrayType` of all rows."""
        return ak.types.ArrayType(self.form.type, len(self))

    @property
    def fields(self) -> list[str]:
        """The names of the outermost fields."""
        try:
            return list(self.form.fields)
        except FormatVersionError:
            # One column that cannot be read here must not hide the names of the others.
            return list(fields_of(self._view.top))

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The stored attrs. Change them with `awkzarr.update_attrs`."""
        return MappingProxyType(self._view.source.attrs())

    @property
    def fill_values(self) -> Mapping[tuple[str, ...], Any]:
        """The stored fill values, by each column's path of field names."""
        return MappingProxyType(self._view.fill_values())

    @property
    def version(self) -> int | None:
        """The number of this version, from 0. None for several stores, or another tool's store."""
        return self._view.source.version

    def latest(self) -> "Dataset":
        """Return the newest version of the same dataset, with the same choice of columns.

        A selection of rows is refused, as its rows are those of one version.

        Examples
        --------
        >>> ds = awkzarr.to_zarr([1, 2], "growing.zarr")
        >>> _ = awkzarr.to_zarr([3], "growing.zarr", mode="a")
        >>> len(ds), len(ds.latest())
        (2, 3)
        """
        return Dataset(self._view.latest())

    @property
    def row_numbers(self) -> Ints:
        """The number that each row has in the whole dataset of the same version.

        Examples
        --------
        >>> ds = awkzarr.to_zarr({"n": [5, 0, 7]}, "numbered.zarr")
        >>> ds.select(where="n > 0").row_numbers.tolist()
        [0, 2]
        """
        return selecting.row_numbers(self._view).indices.copy()

    def __getitem__(self, key: Any) -> Any:
        found = indexing.index(self._view, key, plain_index)
        return Dataset(found) if isinstance(found, View) else found

    def __setitem__(self, key: Any, value: object) -> NoReturn:
        raise TypeError(
            "a Dataset is a snapshot, and cannot be assigned to. Assign to the cells of a grid "
            "with awkzarr.open_cells, or change rows with awkzarr.update_rows."
        )

    @overload
    def read(
        self, *, highlevel: Literal[True] = True, **options: Unpack[ReadOptions]
    ) -> ak.Array | ak.Record: ...
    @overload
    def read(
        self, *, highlevel: bool, **options: Unpack[ReadOptions]
    ) -> ak.Array | ak.Record | ak.contents.Content | ak.record.Record: ...
    def read(
        self,
        *,
        columns: Columns | None = None,
        rows: RowSelection = None,
        where: Where | None = None,
        items: Items | None = None,
        batch_size: int | None = None,
        virtual: bool = False,
        progress: bool | None = None,
        highlevel: bool = True,
        behavior: Mapping[Any, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> ak.Array | ak.Record | ak.contents.Content | ak.record.Record:
        """Read some or all of the dataset. The arguments are those of `awkzarr.from_zarr`.

        Examples
        --------
        >>> ds = awkzarr.to_zarr([{"n": 1, "x": [1.5]}, {"n": 2, "x": []}], "read.zarr")
        >>> ds.read(columns="n", where=lambda row: ak.num(row.x) > 0).to_list()
        [{'n': 1}]
        """
        array = selecting.read(
            self._view,
            columns=columns,
            rows=plain_rows(rows, self._view),
            where=where,
            items=items,
            batch_size=batch_size,
            virtual=virtual,
            progress=progress,
            behavior=behavior,
            attrs=attrs,
            plain=plain_values,
        )
        return array if highlevel else array.layout

    def select(
        self,
        *,
        columns: Columns | None = None,
        rows: RowSelection = None,
        where: Where | None = None,
        items: Items | None = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> "Dataset":
        """Return some columns, rows and items as a Dataset that holds no values.

        The arguments are those of `awkzarr.from_zarr`. `where` is judged now, and the numbers of
        the rows are kept. The result can be read in every way, or be passed as `rows=` to any call
        on this dataset. It cannot be changed itself.

        `items` is judged at each read. All that is done with the result sees the cut lists, a later
        `where` too. Such a selection is refused as `rows=`, which would mean its whole rows.

        Examples
        --------
        >>> ds = awkzarr.to_zarr([{"n": n, "x": [n] * n} for n in range(5)], "selected.zarr")
        >>> some = ds.select(columns="n", where="len(x) >= 3")
        >>> len(some), some[0].to_list()
        (2, {'n': 3})
        >>> len(ds.select(items="x < 4").select(where="len(x) >= 3"))
        1
        """
        with Progress(progress, "Selecting") as bar:
            return Dataset(self._selected(columns, rows, where, items, batch_size, bar))

    def _selected(
        self,
        columns: Columns | None,
        rows: RowSelection,
        where: Where | None,
        items: Items | None,
        batch_size: int | None,
        progress: Progress,
    ) -> View:
        view, rows = self._view, plain_rows(rows, self._view)
        return selecting.selected(
            view,
            columns,
            rows,
            where,
            progress,
            items=items,
            batch_size=batch_size,
            plain=plain_values,
        )

    @property
    def indexes(self) -> list[str | list[str]]:
        """The keys that have an index in this version, each as `awkzarr.create_index` takes it."""
        source = self._view.in_dataset.source
        indexes = source.state.indexes if isinstance(source, Snapshot) else ()
        names = ([".".join(path) for path in one.on] for one in indexes)
        return [one if one[1:] else one[0] for one in names]

    def lookup(
        self, keys: object, *, on: Columns, missing: Literal["error", "ignore"] = "error"
    ) -> "Dataset":
        """Select all the rows of each of some keys, in the keys' order.

        Keys compare exactly, whatever their dtypes or units: `2**53 + 1` is not `2**53`. Kinds that
        never equal each other, such as 7 and "7", are refused. None and NaN match nothing.

        Parameters
        ----------
        keys
            One key, or a list, an array or a Series of keys. For a key of several columns, each is
            a tuple. A table with the key's columns will do too.
        on
            A column, or a list of columns, with one number, string, time or category in each row.
        missing
            For a key that no row has: `"error"` raises `KeyError`, and `"ignore"` passes over it.

        Examples
        --------
        >>> ds = awkzarr.to_zarr({"run": [7, 8, 7], "event": [1, 1, 2]}, "found.zarr")
        >>> ds.lookup([8, 7], on="run").row_numbers.tolist()
        [1, 0, 2]
        >>> ds.lookup((7, 2), on=["run", "event"]).read().to_list()
        [{'run': 7, 'event': 2}]
        """
        if missing not in ("error", "ignore"):
            raise ValueError(f'missing must be "error" or "ignore", not {missing!r}')
        view = self._view
        given = given_keys(keys, key := by_key.key_of(view, on), view)
        return Dataset(view.selecting(by_key.lookup(view, key, given, may_lack=missing != "error")))

    def sort(self, by: Columns, *, descending: bool | Sequence[bool] = False) -> "Dataset":
        """Select all rows in the order of a key. It reads only the key, and changes nothing.

        Rows with equal keys keep their order. None, NaN and NaT come last, in both directions.
        Strings sort by their code points, and ordered categories by their own order. To store the
        rows in this order, pass the result to `awkzarr.to_zarr`.

        Parameters
        ----------
        by
            A column or a list of columns, as `on` in `lookup`.
        descending
            For all the columns, or a list with one for each.

        Examples
        --------
        >>> ds = awkzarr.to_zarr({"t": [2, None, 3, 1]}, "sorted.zarr")
        >>> ds.sort("t", descending=True).read().t.to_list()
        [3, 2, 1, None]
        """
        key = by_key.key_of(view := self._view, by)
        flags = np.asarray(descending)
        if flags.dtype != bool or flags.shape not in ((), (len(key.paths),)):
            raise TypeError("descending must be True, False, or a list with one for each column")
        flags = np.broadcast_to(flags, len(key.paths))
        return Dataset(view.selecting(by_key.sort(view, key, flags.tolist())))

    def duplicates(self, on: Columns) -> "Dataset":
        """Select the rows whose key an earlier row has too. A key with None or NaN repeats none.

        Parameters
        ----------
        on
            As in `lookup`.

        Examples
        --------
        >>> ds = awkzarr.to_zarr({"id": ["a", "b", "a"], "n": [1, 2, 3]}, "repeats.zarr")
        >>> awkzarr.delete_rows(ds, rows=ds.duplicates("id")).read().n.to_list()
        [1, 2]
        """
        view = self._view
        return Dataset(view.selecting(by_key.duplicates(view, by_key.key_of(view, on))))

    def batches(
        self,
        size: int,
        *,
        columns: Columns | None = None,
        items: Items | None = None,
        shuffle: bool = False,
        seed: Seed = None,
        shard: tuple[int, int] | None = None,
        start: int = 0,
    ) -> Iterator[ak.Array]:
        """Go through all rows in bounded memory, reading ahead.

        Parameters
        ----------
        size
            Rows in each batch but the last.
        columns, items
            As in `awkzarr.from_zarr`.
        shuffle
            Give each row once, in a random order. So that each chunk is decoded about once,
            blocks of neighbouring rows are mixed, and then the rows within a window of blocks.
        seed
            For `numpy.random.default_rng`. The same seed gives the same order of the same rows of
            the same version, whatever `columns` and `size` are.
        shard
            `(index, count)` gives one of `count` shares of the rows, and reads only that.
        start
            Leave out so many batches without reading them, to resume a pass.

        Examples
        --------
        >>> ds = awkzarr.to_zarr([[1], [2, 3], []], "batches.zarr")
        >>> [batch.to_list() for batch in ds.batches(2)]
        [[[1], [2, 3]], [[]]]
        """
        view = selecting.narrowed(self._view, columns, items)
        return batches(view, size, shuffle=shuffle, seed=seed, shard=shard, start=start)

    def to_numpy(
        self,
        *,
        columns: Columns | None = None,
        rows: RowSelection = None,
        where: Where | None = None,
        items: Items | None = None,
        batch_size: int | None = None,
        pad: bool = False,
    ) -> Array:
        """Read the dataset as a NumPy array: plain, structured, masked, or of objects if ragged.

        Parameters
        ----------
        columns, rows, where, items, batch_size
            As in `awkzarr.from_zarr`.
        pad
            Give a dense array, with the fill values after short lists and for None.

        Examples
        --------
        >>> ds = awkzarr.to_zarr([[1, 2], [3]], "padded.zarr", fill_value=-1)
        >>> ds.to_numpy(pad=True).tolist()
        [[1, 2], [3, -1]]
        """
        check_pad(pad)
        with Progress(None, "Reading") as progress:
            view = self._selected(columns, rows, where, items, batch_size, progress)
            array = view.array(view.all, progress)
        return to_numpy(array, pad=pad, fill_values=view.fill_values())

    def to_arrow(self, *, explode: Columns | None = None) -> "pyarrow.Table":
        """Read the dataset as an Arrow table, with its zones, decimals and metadata.

        Parameters
        ----------
        explode
            A column of lists, to get a long table with a line for each item: the row's other
            columns, repeated, and then the item's fields. Plain values keep the list's name. Two
            columns of one name are refused. A list that is empty or None gives no line.

            `"jets.tracks"` gives a line for each track, with its jet's fields too. Several columns,
            as in `columns`, or a record of lists go side by side, and must have equal lengths.

        Examples
        --------
        >>> awkzarr.to_zarr([{"x": [1, 2]}, {"x": None}], "arrow.zarr").to_arrow().to_pylist()
        [{'x': [1, 2]}, {'x': None}]
        >>> ds = awkzarr.to_zarr([{"id": 7, "obs": [{"t": 1}, {"t": 2}]}], "long.zarr")
        >>> ds.to_arrow(explode="obs").to_pylist()
        [{'id': 7, 't': 1}, {'id': 7, 't': 2}]
        """
        return exports.arrow_table(self._view, explode)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Stream the rows to DuckDB, Polars or any other reader of Arrow, in bounded memory."""
        return exports.arrow_stream(self._view).__arrow_c_stream__(requested_schema)

    def to_pandas(self, *, explode: Columns | None = None) -> "pandas.DataFrame":
        """Read the dataset as a frame, a column for each field. Lists of numbers become ndarrays.

        Parameters
        ----------
        explode
            As in `to_arrow`. A stored index is repeated for each item.

        Examples
        --------
        >>> awkzarr.to_zarr([{"n": 1}, {"n": None}], "frame.zarr").to_pandas()["n"].tolist()
        [1, <NA>]
        """
        return exports.frame(self._view, explode)

    def to_xarray(self) -> "xarray.Dataset":
        """Read the dataset as an xarray Dataset, with lists as CF's contiguous ragged arrays.

        Examples
        --------
        >>> ds = awkzarr.to_zarr([{"obs": [{"t": 1}, {"t": 2}]}, {"obs": []}], "ragged.zarr")
        >>> {name: one.values.tolist() for name, one in ds.to_xarray().items()}
        {'t': [1, 2], 'rowsize': [2, 0]}
        """
        return exports.xarray_dataset(self._view)

    def verify(self, *, progress: bool | None = None) -> VerifyReport:
        """Check every object of the whole dataset, and of each version that has a tag.

        Raises
        ------
        CorruptDataError
            If there is any damage. Its `damage` has the key, rows, columns and tags of each.

        Examples
        --------
        >>> awkzarr.to_zarr([[1, 2], [3]], "whole.zarr").verify().rows
        2
        """
        with Progress(progress, "Verifying") as bar:
            return verify(self._view.source.uncut, bar)

    def head(self, n: int = 5) -> Head:
        """Read the first rows, to look at them in a terminal or a notebook.

        Parameters
        ----------
        n
            How many rows.

        Returns
        -------
        Head
            It shows as a table with long lists cut. Its `array` holds the rows whole.

        Examples
        --------
        >>> rows = [{"run": 7, "pt": [1.5, 20.25]}, {"run": 8, "pt": []}, {"run": 9, "pt": [3.0]}]
        >>> awkzarr.to_zarr(rows, "head.zarr").head(2)
           run  pt
        0    7  [1.5, 20.25]
        1    8  []
        (2 of 3 rows)
        """
        return Head(self._view, n)

    def describe(self) -> Description:
        """Return the statistics of every column, which were stored with the dataset.

        No chunk is read, unless `select` has left out rows, or edits have not been compacted: then
        it goes through the rows. Columns of decimals and of ordered categories are always read, for
        their ranges.

        The statistics are those of the values that a read gives. Only in parts that release 1.0
        wrote does content that rows share, such as categories, count once.

        Returns
        -------
        Description
            It shows as a table. Index it with a column, or call its `to_dict`.

        Examples
        --------
        >>> ds = awkzarr.to_zarr([{"pt": [1.5, None, 9.0]}, {"pt": []}], "described.zarr")
        >>> pt = ds.describe()["pt"]
        >>> pt.count, pt.missing, pt.min, pt.max, pt.lists[0].mean
        (2, 1, 1.5, 9.0, 1.5)
        """
        return describe(self._view)

    def plot(
        self,
        column: Column | None = None,
        *,
        x: Column | int | None = None,
        y: Column | int | None = None,
        rows: RowSelection = None,
        kind: Literal["lines", "points"] | None = None,
        lengths: bool = False,
        axis: int = 1,
        bins: Bins = None,
        range: tuple[Any, Any] | None = None,
        log: bool = False,
        ax: "Axes | None" = None,
        progress: bool | None = None,
        **style: Any,
    ) -> "Axes":
        """Draw a column's histogram, one column against another, or which fields take the bytes.

        It needs matplotlib. Histograms take bounded memory. None, NaN, NaT and infinities are left
        out. Strings and booleans get a bar for each of their most common values.

        Parameters
        ----------
        column
            The column for a histogram: a name such as `"muons.pt"`, or a tuple of field names.
            Without it or `y`, the picture is of the sizes of the fields, or the histogram of a
            Dataset that has no fields.
        x, y
            The columns to draw against each other: as lines for `rows`, or else as a 2-D histogram
            of all rows. Without `x`, values are drawn against their positions. A last number picks
            an item of each innermost list, as in `"points.0"`. In a Dataset without fields, pass
            that number alone, or `()` for the rows themselves.
        rows
            The rows to draw or to count, as in `awkzarr.from_zarr`.
        kind
            How to draw `rows`. By default lists are lines, and single numbers are points.
        lengths
            Count the lengths of the column's lists, and not its values.
        axis
            Which lists, as in `ak.num`: 1 is the outermost.
        bins
            How many bins, or their edges. By default 50, or for integers, up to 50 that each
            hold as many of them. A 2-D histogram also takes a pair, for `x` and `y`.
        range
            The least and greatest value to count. By default those of the column. A 2-D histogram
            takes one such pair, or None, for each of `x` and `y`.
        log
            Put the counts or sizes, or `y` of `rows`, on a logarithmic scale.
        ax
            The Axes to draw on. By default those of a new figure.
        progress
            As in `awkzarr.from_zarr`.
        **style
            For the method of Axes that draws it: `stairs`, `barh`, `plot` or `pcolormesh`. Examples
            are `color`, `label` and `cmap`.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> rows = [{"t": [1, 3], "v": [0.5, 2.0]}, {"t": [], "v": []}, {"t": [3], "v": [4.0]}]
        >>> ds = awkzarr.to_zarr(rows, "plotted.zarr")
        >>> ds.plot("t", ax=Figure().subplots()).patches[0].get_data().values.tolist()
        [1, 0, 2]
        >>> ds.plot(x="t", y="v", rows=[0], ax=Figure().subplots()).lines[0].get_xydata().tolist()
        [[1.0, 0.5], [3.0, 2.0]]
        """
        request = plots.Request(
            column=column,
            x=x,
            y=y,
            rows=plain_rows(rows, self._view),
            kind=kind,
            lengths=lengths,
            axis=axis,
            bins=bins,
            limits=range,
            log=log,
            progress=progress,
        )
        return plots.plot(self._view, request, Canvas("plot", ax, style))

    def imshow(
        self,
        index: int | tuple[int, ...] | None = None,
        column: Column | None = None,
        *,
        ax: "Axes | None" = None,
        **style: Any,
    ) -> "Axes":
        """Show one cell as an image, or a grid's map of the sizes of its cells.

        It needs matplotlib. It reads only that cell, and for the map none of the cells' values.

        Parameters
        ----------
        index
            A row's number, or an integer for each axis of a grid. The cell there must have the
            shape `(height, width)`, or `(height, width, 3)` or `(height, width, 4)` for colours.
            Without it, each pixel is the number of items in one cell of a 2-D grid.
        column
            The column that holds the cells, if the Dataset has fields.
        ax
            The Axes to draw on. By default those of a new figure.
        **style
            For `Axes.imshow`, such as `cmap`, `vmax` or `origin`.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> z = awkzarr.open_cells("shown.zarr", "w-", shape=(1, 2), dtype="u1")
        >>> z[0, 1] = [[1, 2], [3, 4]]
        >>> z.dataset.imshow((0, 1), ax=Figure().subplots()).images[0].get_array().tolist()
        [[1, 2], [3, 4]]
        >>> z.dataset.imshow(ax=Figure().subplots()).images[0].get_array().tolist()
        [[None, 4.0]]
        """
        return plot_images.imshow(self._view, index, column, Canvas("imshow", ax, style))

    def explore(
        self,
        columns: Columns | None = None,
        *,
        where: str | Expr | None = None,
        start: int = 0,
        page_size: int = 10,
    ) -> "Explorer":
        """Page through the rows in a notebook, filter them, and unfold nested values.

        It needs anywidget. It reads the rows and columns that it shows, and those that its filter
        or an open histogram needs.

        Parameters
        ----------
        columns
            The columns to show at first, as in `awkzarr.from_zarr`. By default the first 12 fields.
        where
            The filter to start with, as text or from `awkzarr.expr`. By default all rows are shown.
        start
            How many of the matching rows to pass over. A negative one counts from the end.
        page_size
            How many rows to show at a time.

        Returns
        -------
        Explorer
            A widget. Its `where`, `start` and `page_size` can be set, its `columns` and `array`
            tell what it shows, and its `selection` is the filtered Dataset.

        Examples
        --------
        >>> ds = awkzarr.to_zarr([{"n": n, "x": [n] * n} for n in range(50)], "explored.zarr")
        >>> explorer = ds.explore("x", page_size=2)
        >>> explorer.start = 2
        >>> explorer.array.to_list()
        [{'x': [2, 2]}, {'x': [3, 3, 3]}]
        >>> explorer.where = "len(x) > 47"
        >>> explorer.selection["n"].read().to_list()
        [48, 49]
        """
        require("anywidget", "widget", "Dataset.explore")
        from awkzarr._display.widget import Explorer

        return Explorer(self._view, type(self), columns, where, start, page_size)

    def __repr__(self) -> str:
        return tree_view.as_text(quick_overview(self._view))

    def _repr_html_(self) -> str:
        return tree_view.as_html(quick_overview(self._view))

    def _ipython_key_completions_(self) -> list[str]:
        return self.fields

    def __iter__(self) -> Iterator[Any]:
        for batch in self.batches(_ITERATION_ROWS):
            yield from batch

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a Dataset cannot become an array without being read")
        return np.asarray(self.to_numpy(), dtype)

    def __awkward_function__(
        self, function: Callable[..., Any], arrays: object, args: Any, kwargs: Any
    ) -> Any:
        """Make Awkward's functions treat a Dataset as what `read` returns, not as an iterable."""
        # These functions look only at a type or at offsets, so no other buffer is read.
        virtual = function in (ak.fields, ak.num, ak.parameters, ak.type)

        def read(value: Any) -> Any:
            if isinstance(value, Dataset):
                return value.read(virtual=virtual)
            if isinstance(value, Mapping) and any(map(_is_dataset, value.values())):
                return {key: read(one) for key, one in value.items()}
            if isinstance(value, Sequence | ValuesView) and any(map(_is_dataset, value)):
                return [read(one) for one in value]
            return value

        result = function(*map(read, args), **{key: read(one) for key, one in kwargs.items()})
        return ak.materialize(result) if virtual and isinstance(result, ak.Array) else result

    def _not_an_array(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a Dataset is a handle, not an array: call .read() and use its result")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = _not_an_array
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = _not_an_array
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = _not_an_array
    __pow__ = __matmul__ = __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = _not_an_array
    __rpow__ = __rmatmul__ = __rand__ = __ror__ = __rxor__ = __rlshift__ = _not_an_array
    __rrshift__ = __neg__ = __pos__ = __abs__ = __invert__ = __array_ufunc__ = _not_an_array
    __hash__ = object.__hash__


def _is_dataset(value: object) -> bool:
    return isinstance(value, Dataset)
