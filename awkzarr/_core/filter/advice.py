"""Refuses what Python or other libraries have and expressions lack, and says what to write."""

import ast
import difflib

from awkzarr._core.errors import quoted
from awkzarr._core.filter.functions import NAMES
from awkzarr._core.filter.parsing import USE_EXPR, Refusal, sentences

_NO_LOOPS = "a loop. Operations work on each item of a list, as in `any(Muon.pt > 30)`"
#: What Python has and an expression lacks, with what to write in its place.
_LACKING: dict[type[ast.AST], str] = {
    ast.BitXor: "`^`. For a power write `**`, and for exclusive or of booleans `!=`",
    ast.LShift: "`<<`. Multiply by a power of two",
    ast.RShift: "`>>`. Divide by a power of two, as in `flags // 2**4`",
    ast.MatMult: "`@`. Write `sum(a * b)`",
    ast.Lambda: "a lambda. Pass the function itself, without quotes",
    ast.Slice: "a slice. Take items as in `x[0]` and `x[x > 0]`, or pass a function",
    ast.NamedExpr: "`:=`. To compare, write ==",
    ast.JoinedStr: f"an f-string. {USE_EXPR}",
    ast.Dict: f"a dict. {USE_EXPR}",
    **dict.fromkeys((ast.List, ast.Set), "a list except on the right of `in`"),
    ast.Tuple: "a tuple except beside `in`, as in `(run, event) in [(7, 1)]`",
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp), _NO_LOOPS),
}
# What to write for the names that Python, NumPy, Awkward, pandas, Polars or SQL have.
_INSTEAD = {
    "len": "num count size length",
    "mean": "avg average",
    "abs": "fabs absolute",
    "log": "ln",
    "max": "maximum amax fmax greatest",
    "min": "minimum amin fmin least",
    "round": "rint around",
    "`a if condition else b`": "where when iif ifelse if_else",
    "`x if x is not None else y`": "coalesce fill_none fill_null fillna ifnull",
    "`x is None`": "is_none is_null isnull isna",
    "`x[x is not None]`": "drop_none drop_nulls dropna",
    "`x[condition]`": "filter mask",
    "`x[0]`": "first firsts",
    "`x in [1, 2]`": "isin is_in",
    "`sum(x != 0)`": "count_nonzero",
    "`-floor(-x)`": "ceil ceiling",
    "`floor(x) if x >= 0 else -floor(-x)`": "trunc int",
    "`log(x) / log(2)`": "log2",
    "`x ** y`": "pow power square",
    "`min(max(x, low), high)`": "clip clamp",
    "`x * 0.017453292519943295`": "radians deg2rad",
    "`x * 57.29577951308232`": "degrees rad2deg",
    **{name: f"a{name[3:]}" for name in NAMES if name.startswith("arc")},
}
# Other libraries' functions that are spelled much like one of ours, and do something else.
_NO_TYPOS = ("sign", "median", "argmax", "argmin", "cumsum", "sort", "isinf", "log1p", "expm1")


def _meant_by(name: str) -> str | None:
    """Return the function or the spelling that a user who calls `name` most likely wants."""
    name = name[:100].lower()
    if instead := next((ours for ours, others in _INSTEAD.items() if name in others.split()), None):
        return instead
    near = difflib.get_close_matches(name, NAMES, 1, cutoff=0.65)
    return near[0] if near and name not in _NO_TYPOS else None


def of_call(call: ast.Call) -> Refusal:
    """Return the refusal of a call that is not to a function of the language, by position."""
    function, all_names = call.func, ", ".join(NAMES)
    if isinstance(function, ast.Name) and function.id in NAMES:
        problem = f"{function.id}() takes its arguments by position"
        if any(one.arg == "axis" for one in call.keywords):
            problem = f"{function.id}() takes no axis. A reduction acts on the innermost list"
        return Refusal(problem, call)
    if isinstance(function, ast.Name):
        meant = _meant_by(function.id)
        advice = f"Did you mean {meant}?" if meant else f"There are {all_names}. {USE_EXPR}"
        return Refusal(f"no function {quoted(function.id[:100])}. {advice}", function)
    if isinstance(function, ast.Attribute) and (meant := _meant_by(function.attr)):
        problem = "an expression has no modules and no methods, and calls functions by name alone"
        return Refusal(f"{problem}. Did you mean {meant}?", function)
    return Refusal(sentences(f"a filter can only call {all_names}", USE_EXPR), call)


def of_syntax(piece: ast.expr) -> Refusal:
    """Return the refusal of a part of Python's syntax that the language lacks."""
    sort = type(piece.op if isinstance(piece, ast.BinOp) else piece)
    lacking = _LACKING.get(sort, "this part of Python. Pass a function instead")
    return Refusal(f"an expression cannot have {lacking}", piece)
