"""`expr`: an expression with values from the program."""

from typing import Any

from awkzarr._filter import Expr


def expr(text: str, /, **values: Any) -> Expr:
    """An expression whose names may stand for values from your program.

    It goes wherever an expression does: as `where=`, in `add_fields`, and as a value in
    `update_rows`, where a plain string is text. The values are copied now, and are never pasted
    into the text, so a string needs no quoting.

    Parameters
    ----------
    text
        An expression, as docs/selecting.md describes them.
    **values
        Each is None, a boolean, a number, a `Decimal`, a string, bytes, a time or a duration, from
        Python, NumPy or pandas. For the right side of `in`, it is a list, set, array or Series of
        those. The expression is refused if it uses a name that is both a value and a column.

    Examples
    --------
    >>> import awkzarr
    >>> ds = awkzarr.to_zarr([{"run": n, "met": 10.0 * n} for n in range(5)], "events.zarr")
    >>> wanted = awkzarr.expr("run in good and met > cut", good=[1, 3, 4], cut=20)
    >>> ds.read(where=wanted).run.to_list()
    [3, 4]
    """
    return Expr(text, values)
