"""Parses an expression's text with Python's parser, and marks the place of an error in it."""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, pairwise

from awkzarr._core.errors import FilterError, printable, text_width
from awkzarr._core.layout.logical import Incompatible
from awkzarr._core.threads import cached_property

MAX_CHARACTERS = 5_000_000
MAX_DEPTH = 100
MAX_TERMS = 2_000
PARENTHESES = "`&` and `|` bind more tightly than comparisons. Write `and` and `or`, or parentheses"
USE_EXPR = 'To use a value from your program, name it, as in awkzarr.expr("x > cut", cut=cut)'
_TOO_DEEP = f"a filter may be nested at most {MAX_DEPTH} deep"
_TOO_MANY = (
    f"a filter may have at most {MAX_TERMS:,} terms. `in` takes many constants, and any array, as "
    'in awkzarr.expr("id in ids", ids=ids)'
)
# How many characters of a long text an error shows on each side of the fault.
_CONTEXT = 40
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n|\Z)")
# Matches one name or operator, with the constants, comments, commas and brackets before it. A term
# takes at most four matches, so counting them bounds the terms before the text is parsed.
_TOKEN = re.compile(
    r"""(?:
        [\d.][\w.]*+(?:(?<=[eE])[-+])? | [,(\[{][\s+~-]*+ | [\s)\]}]++ | \#[^\r\n]*+
        | [bBrRuU]{0,2}(?:
            \"{3}(?:[^\\"]++|\\.|"(?!""))*+(?:\"{3})? | '{3}(?:[^\\']++|\\.|'(?!''))*+(?:'{3})?
            | "(?:[^\\"]++|\\.)*+"? | '(?:[^\\']++|\\.)*+'?
        )
        | (?:None|True|False)\b
    )*+(?:\w++|[=!<>*/]++|.|\Z)""",
    re.VERBOSE | re.DOTALL,
)
_AFTER_DOT = re.compile(r"[. \t\f]")


class Refusal(Exception):
    """What is wrong with one piece of an expression. `Parsed.error` makes it a `FilterError`."""

    def __init__(self, problem: str, piece: ast.expr) -> None:
        self.problem, self.piece = problem, piece


class UnknownName(Refusal):
    """A name in an expression is neither a column nor a named value."""


def sentences(first: str, second: str) -> str:
    """Join two sentences, with a full stop between them. The second may be empty."""
    return f"{first}{'' if first.endswith(('.', '?')) else '.'} {second}" if second else first


@contextmanager
def refusing(piece: ast.expr) -> Iterator[None]:
    """Turn a logical type's `Incompatible` into a `Refusal` of one piece of the expression."""
    try:
        yield
    except Incompatible as why:
        raise Refusal(str(why), piece) from None


class Parsed:
    """An expression as a syntax tree that is within the limits of size and depth.

    `where` names the data in errors. `if_text` is advice for a user who meant a plain string and
    not an expression. It is added to the errors that suggest this mistake.
    """

    def __init__(self, text: str, where: str, if_text: str = "") -> None:
        self.text, self._where, self.if_text = text, where, if_text
        if len(text) > MAX_CHARACTERS:
            problem = f"a filter may have at most {MAX_CHARACTERS:,} characters"
            raise self._marked(problem, MAX_CHARACTERS, len(text))
        if odd := re.search("[\0\ud800-\udfff]", text):
            raise self._marked("a filter cannot hold this character", *odd.span())
        # Refuse too many terms before parsing, which could take seconds and gigabytes.
        if next(islice(_TOKEN.finditer(text), 4 * MAX_TERMS, None), None):
            raise self._marked(_TOO_MANY, 0, len(text))
        try:
            # In parentheses, the text may be indented and may span lines.
            self.tree = ast.parse(f"(\n{text}\n)", "<filter>", mode="eval").body
        except SyntaxError as error:
            raise self._syntax_error(error) from None
        except (MemoryError, RecursionError):
            # Python's parser raises either of these when its stack is full.
            raise self._marked(_TOO_DEEP, 0, len(text)) from None
        if self.tree.lineno == 1:
            # The added parentheses are part of the expression: the text is `a) or (b`, or empty.
            raise self._marked(self._as_text("a filter must be one expression"), 0, len(text))
        #: The names in the expression, but for the names of fields after a dot.
        self.names: set[str] = set()
        try:
            for piece in _within_limits(self.tree):
                if isinstance(piece, ast.Compare):
                    self._check_chain(piece)
                # Take names from the text: Python's parser would turn a micro sign into a Greek mu.
                elif isinstance(piece, ast.Name):
                    piece.id = self.source(piece)
                    self.names.add(piece.id)
                elif isinstance(piece, ast.Attribute) and not text.isascii():
                    piece.attr = _AFTER_DOT.split(self.source(piece))[-1]
        except Refusal as refusal:
            raise self.error(refusal) from None

    @cached_property
    def _encoded_lines(self) -> list[bytes]:
        return self.text.encode().splitlines()

    def source(self, piece: ast.expr) -> str:
        """Return the text of a piece, or its last line if it has several."""
        start = piece.col_offset if piece.lineno == piece.end_lineno else 0
        line = self._encoded_lines[(piece.end_lineno or 0) - 2]
        return line[start : piece.end_col_offset].decode()

    def _as_text(self, problem: str) -> str:
        return sentences(problem, self.if_text)

    def _check_chain(self, chain: ast.Compare) -> None:
        """Refuse `a > 1 & b < 2`, which Python reads as `a > (1 & b) < 2`."""
        for before, middle in pairwise([chain.left, *chain.comparators[:-1]]):
            if isinstance(middle, ast.BinOp) and isinstance(middle.op, ast.BitAnd | ast.BitOr):
                between = self.text[self._place(before).stop : self._place(middle).start]
                if "(" not in between:
                    raise Refusal(PARENTHESES, middle)

    def _lines(self, count: int) -> list[str]:
        """Return the first `count` lines of the text, with their line ends."""
        lines = (found[0] for found in _LINE.finditer(self.text))
        return [line for line, _ in zip(lines, range(count), strict=False)]

    def _syntax_error(self, error: SyntaxError) -> FilterError:
        # Line 1 holds only the added parenthesis.
        line = max((error.lineno or 2) - 2, 0)
        start = sum(map(len, self._lines(line))) + max((error.offset or 1) - 1, 0)
        problem = re.sub(r" \(detected at line \d+\)| on line \d+", "", error.msg)
        if error.lineno == 1 or start >= len(self.text.rstrip()):
            start, problem = len(self.text.rstrip()), "it ends too soon, or lacks a parenthesis"
        problem = self._as_text(f"this is no valid filter: {printable(problem)}")
        return self._marked(problem, start, start + 1)

    def _position(self, line: int, byte: int) -> int:
        """Convert a line number and a byte offset of the syntax tree to an index into the text."""
        *before, last = self._lines(line - 1) or [""]
        return sum(map(len, before)) + len(last.encode()[:byte].decode(errors="ignore"))

    def _place(self, piece: ast.expr) -> slice:
        start = self._position(piece.lineno, piece.col_offset)
        return slice(start, self._position(piece.end_lineno or 0, piece.end_col_offset or 0))

    def error(self, refusal: Refusal) -> FilterError:
        place = self._place(refusal.piece)
        problem = refusal.problem
        problem = self._as_text(problem) if isinstance(refusal, UnknownName) else problem
        return self._marked(problem, place.start, place.stop)

    def _marked(self, problem: str, start: int, stop: int) -> FilterError:
        """Return an error that shows the text, with `^` under the characters `start` to `stop`."""
        text, shown = self.text, min(stop, start + 2 * _CONTEXT)
        before, fault, after = (
            printable(re.sub(r"[\r\n\t]", " ", some))
            for some in (
                text[max(start - _CONTEXT, 0) : start],
                text[start:shown],
                text[shown : shown + _CONTEXT],
            )
        )
        before = "..." * (start > _CONTEXT) + before
        after += "..." * (shown + _CONTEXT < len(text))
        marks = " " * text_width(before) + "^" * max(text_width(fault), 1)
        end = "" if problem.endswith((".", "?")) else "."
        error = FilterError(
            f"{self._where}: {problem}{end}\n    {before}{fault}{after}\n    {marks}"
        )
        error.expression, error.place = text, slice(min(start, len(text)), min(stop, len(text)))
        return error


def _is_plain_constant(piece: ast.AST) -> bool:
    return isinstance(piece.operand if isinstance(piece, ast.UnaryOp) else piece, ast.Constant)


def _within_limits(tree: ast.expr) -> Iterator[ast.expr]:
    """Yield the pieces of a syntax tree, and refuse one that is too large or too deep.

    The constants in a list are not counted, since `in` takes any number of them.
    """
    stack, terms = [(tree, 1)], 0
    while stack:
        piece, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise Refusal(_TOO_DEEP, piece)
        if (terms := terms + 1) > MAX_TERMS:
            raise Refusal(_TOO_MANY, tree)
        yield piece
        below = [one for one in ast.iter_child_nodes(piece) if isinstance(one, ast.expr)]
        if isinstance(piece, ast.List | ast.Tuple | ast.Set):
            below = [one for one in below if not _is_plain_constant(one)]
        stack += [(one, depth + 1) for one in below]
