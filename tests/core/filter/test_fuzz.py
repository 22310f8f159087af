"""Any text gives rows, or a `FilterError` that points into it: quickly, and with no warning.

AWKZARR_FUZZ sets the number of texts, and AWKZARR_FIRST_SEED which ones they are.
"""

import os
import random
import re
import shutil
import time
import warnings
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pytest

import awkzarr
from awkzarr._core.filter import Expression
from awkzarr._core.layout.forms import split
from tests.core.filter import exact, generating
from tests.core.filter.oracle import Oracle

TEXTS = int(os.environ.get("AWKZARR_FUZZ", "1500"))
FIRST_SEED = int(os.environ.get("AWKZARR_FIRST_SEED", "0"))
PER_DATASET = min(1000, max(TEXTS // 3, 1))
#: Of processor time, which a busy machine does not stretch.
MOST_SECONDS = 3

SIGNS = "+ - * / // % ** & | ^ ~ << @ == != < <= > >= = := and or not in is"
MARKS = "( ) [ ] { } , . : ; ... # \\ ' \" ''' if else for lambda await yield"
FUNCTIONS = "any all sum mean min max abs sqrt sin hypot floor round isnan len col print"
CONSTANTS = [
    *("0", "1", "-1", "300", "0.1", "1e999", "1e-999", "1j", "0x7f", "1_0", "007", "1if", "9" * 25),
    *("2**63", "2**64", "-2**63", "10**400", "9**9**9", "1/0", "0**-1", "(-8)**0.5", "1e308**2"),
    *("None", "True", "False", "[]", "()", "[1, 'a', None]", "[[1]]", "[0]", "[-1]", "[2**70]"),
    *("''", "'a'", "b'a'", r"'\d'", r"'\ud800'", r"b'\xff'", r"'\N{x}'", "f'{id}'", "'é'", "['0']"),
    *("'2024-03-01'", "'2024-02-30'", "'0001-01-01T00:00+23:59'", "'9999-12-31T23:59:59.5Z'"),
    *("'NaT'", "'now'", "'2024'", "'2024-03-01T12:00:00.123456789012345678901'", "'-1-01-01'"),
]
CHARACTERS = "\0\t\n\r\f\x1b\x85\xa0é²\u0301\u0663\u200b\u2028\u202e\ufb01\ufeff\uff41\ud800😀"
TOKENS = [*SIGNS.split(), *MARKS.split(), *FUNCTIONS.split(), *CONSTANTS, *CHARACTERS]
_TOKEN = re.compile(r"b?'[^']*'|\d[\w.]*|\w+|[=!<>]=|\*\*|//|\S")

NOT_FILTERS = [
    "",
    " \n",
    "# id > 0",
    "__import__('os')",
    "id.__class__ is None",
    "(lambda: True)()",
    "any(one > 0 for one in x)",
    "any([one > 0 for one in x])",
    "(y := True)",
    "True if id else False",
    "id > 0; id < 2",
    "f'{id}' == '1'",
    "any(*x)",
    "any(x > 0, axis=0)",
    "any(x[1:] > 0)",
    "id > 0\0",
]
#: Each is repeated around a column, or after it.
NESTINGS = [("(", ")"), ("-", ""), ("not ", ""), ("~", ""), ("abs(", ")"), ("[", "]"), ("", ".x")]
NESTINGS += [("", "[0]"), ("", " + 1"), ("", " ** 2"), ("", " < 1"), ("", " > 0 or id"), ("", "()")]
HUGE = {
    "digits": "id > " + "9" * 5000,
    "hexadecimal digits": "id / 2 > 0x" + "f" * 100_000,
    "hexadecimal index": "x[0x" + "f" * 100_000 + "] > 0",
    "power": "id > 9**9**9**9",
    "product": "id > " + " * ".join(["9**999"] * 90),
    "repeated string": "'a' * 10**12 == 'a'",
    "name": "x" * 1_000_000,
    "spaces": " " * 6_000_000,
}


def _outcome(ds, text):
    start = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            ds.select(where=text)
            refusal = None
        except awkzarr.FilterError as error:
            refusal = error
    assert time.process_time() - start < MOST_SECONDS
    # Python's parser has its own warnings, as for an unknown escape in a string.
    assert [str(one.message) for one in caught if one.filename != "<filter>"] == []
    if refusal is None:
        return "result"
    assert refusal.expression == text
    assert 0 <= refusal.place.start <= refusal.place.stop <= len(text)
    return "refused"


def _mutated(chance, valid, names):
    """With tokens dropped, added, or replaced. One of the same sort often still parses."""
    tokens = _TOKEN.findall(valid)
    sorts = [SIGNS.split(), FUNCTIONS.split()]
    for _ in range(chance.choice([1, 1, 2, 4])):
        at, roll = chance.randrange(len(tokens)), chance.random()
        if roll < 0.1 and len(tokens) > 1:
            del tokens[at]
        elif roll < 0.25:
            tokens.insert(at, chance.choice(TOKENS))
        elif tokens[at] not in MARKS.split():
            operands = chance.choice([names, CONSTANTS])
            tokens[at] = chance.choice(next((x for x in sorts if tokens[at] in x), operands))
    return " ".join(tokens)


def _ill_typed(chance, names, size):
    """Good syntax, with no regard for types."""
    if size == 0 or chance.random() < 0.2:
        return chance.choice(chance.choice([names, names, CONSTANTS]))
    a, b = (_ill_typed(chance, names, size - 1) for _ in range(2))
    function, sign = chance.choice(FUNCTIONS.split()), chance.choice(SIGNS.split())
    forms = [f"({a} {sign} {b})"] * 4 + [f"{function}({a})"] * 3 + [f"{function}({a}, {b})"]
    test = f"{chance.choice(names)} {chance.choice(['is None', '> 0', 'is not None'])}"
    forms += [f"({a} if {test} else {b})"] * 2 + [f"{a}[{test}]", f"{a}[{b}]"]
    return chance.choice([*forms, f"(-{a})", f"(~{a})", f"{a}[0]", f"({a} in [{b}])"])


def _text(chance, valid, names):
    roll = chance.random()
    if roll < 0.15:
        soup = chance.choices(TOKENS + names, k=chance.randint(1, 8))
        return chance.choice([" ", ""]).join(soup)
    if roll < 0.25:
        at = chance.randint(0, len(valid))
        return valid[:at] + chance.choice(CHARACTERS) + chance.choice([valid[at:], ""])
    if roll < 0.6:
        return _mutated(chance, valid, names)
    ending = chance.choice(["", " is None", " > 0", f" == {chance.choice(names + CONSTANTS)}"])
    return _ill_typed(chance, names, chance.randint(1, 3)) + ending


def test_random_texts(store):
    counts = Counter()
    for seed in range(FIRST_SEED, FIRST_SEED + TEXTS // PER_DATASET):
        chance = random.Random(seed)
        ds = generating.dataset(chance, store)
        filters = generating.Filters(chance, Oracle(ds.read()))
        valid = [filters.draw() for _ in range(60)]
        names = [column.text for column in filters.columns]
        for _ in range(PER_DATASET):
            text = _text(chance, chance.choice(valid), names)
            try:
                counts[_outcome(ds, text)] += 1
            except Exception as error:
                error.add_note(f"seed {seed}: {text!a}\n{ds.type}")
                raise
        shutil.rmtree(store)
    print(dict(counts))
    assert min(counts["result"], counts["refused"]) > 0.05 * counts.total()


VALUES = {
    "aware": datetime(2024, 3, 31, 1, tzinfo=UTC),
    "naive": datetime(2024, 3, 31, 2, 30),
    "month": np.datetime64("2024-03"),
    "nat": np.datetime64("NaT", "s"),
    "hour": timedelta(hours=1),
    "years": np.timedelta64(2, "Y"),
    "brief": np.timedelta64(1, "as"),
    "price": Decimal("1.10"),
    "vast": Decimal("1e300"),
    "byte": np.uint8(200),
    "grade": "medium",
    "numbers": [1, 0.5, 2**64, 1j, True, Decimal("0.1"), float("inf"), None],
    "moments": np.array(["2024-03", "9999-01"], "M8[M]"),
    "lengths": np.array([1, 2**62], "m8[h]"),
    "words": ["low", "2024-01-01"],
}


@pytest.mark.filterwarnings("error", "ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_any_operation_on_logical_types_and_values_gives_rows_or_is_refused(store):
    counts = Counter()
    for seed in range(FIRST_SEED, FIRST_SEED + max(TEXTS // PER_DATASET // 3, 1)):
        chance = random.Random(seed)
        ds, columns, _ = exact.dataset(chance, store)
        tree, names = split(ds.read().layout), [one.term.text for one in columns]
        names += [f"L.{name}" for name in names] + list(VALUES)
        for _ in range(PER_DATASET):
            text = _ill_typed(chance, names, chance.choice([1, 1, 1, 2, 2, 3]))
            counts.update(texts=1)
            given = awkzarr.expr(text, **{k: v for k, v in VALUES.items() if k in text})
            try:
                assert Expression(given, tree.node, "rows").values(tree).length == len(ds)
                counts["result"] += 1
                ds.select(where=given)
            except awkzarr.FilterError:
                continue
            except Exception as error:
                error.add_note(f"seed {seed}: {text!a}\n{ds.type}")
                raise
        shutil.rmtree(store)
    assert counts["result"] > 0.1 * counts["texts"]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    rows = [{"id": 0, "x": [1.5]}, {"id": 1, "x": []}]
    return awkzarr.to_zarr(rows, tmp_path_factory.mktemp("fuzz") / "data.zarr")


@pytest.mark.parametrize("text", NOT_FILTERS)
def test_the_rest_of_python_is_refused(small, text):
    assert _outcome(small, text) == "refused"


@pytest.mark.parametrize(("before", "after"), NESTINGS)
def test_deep_nesting(small, before, after):
    for times in (30, 98, 101, 199, 900, 10_000):
        _outcome(small, f"{before * times}id{after * times} > 0")


@pytest.mark.parametrize("name", HUGE)
def test_huge_constants_and_texts(small, name):
    _outcome(small, HUGE[name])
