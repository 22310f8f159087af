"""The methods of `Dataset` that show it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from awkzarr._core.errors import require
from awkzarr._core.filter import Expr
from awkzarr._core.layout.columns import Columns
from awkzarr._core.progress import Progress
from awkzarr._core.read.rows import RowSelection
from awkzarr._core.read.view import View
from awkzarr._display import plot_columns, plot_images, tree_view
from awkzarr._display.axes import Column
from awkzarr._display.counting import Bins, with_ranges
from awkzarr._display.description import Description
from awkzarr._display.head import Head
from awkzarr._display.overview import exact_overview, quick_overview
from awkzarr._display.plot_canvas import Canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from awkzarr._display.widget import Explorer


class Displays:
    """The base class of `Dataset`."""

    __slots__ = ("_view",)

    _view: View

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
        """The statistics of every column, which were stored with it.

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
        overview = exact_overview(self._view)
        with Progress(None, "Describing") as progress:
            root = with_ranges(self._view, overview.root, progress)
        return Description(replace(overview, root=root))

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
        request = plot_columns.Request(
            column=column,
            x=x,
            y=y,
            rows=rows,
            kind=kind,
            lengths=lengths,
            axis=axis,
            bins=bins,
            limits=range,
            log=log,
            progress=progress,
        )
        return plot_columns.plot(self._view, request, Canvas("plot", ax, style))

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
            Those to show at first, as in `awkzarr.from_zarr`. By default the first 12 fields.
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
