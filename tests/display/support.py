"""Awkward names, and readers of HTML, of plots and of the widget's answers."""

import json
from html.parser import HTMLParser

import awkward as ak
import numpy as np
from numpy.testing import assert_array_equal

import awkzarr

SCRIPT = "<script>alert(1)</script>"
QUOTES = '"><img src=x onerror=alert(1)>'
ESCAPE = "\x1b[2J\x07\u202e"
MATH = r"$\nonsense{$"


def marked_up(store):
    """A dataset with markup and terminal escapes wherever a user's text can be."""
    text = SCRIPT + QUOTES + ESCAPE
    documented = ak.with_parameter(ak.Array([[1.5], []]), "__doc__", text)
    fields = {
        SCRIPT: [text, text * 20],
        QUOTES: ak.with_parameter(documented, "units", SCRIPT + ESCAPE),
        ESCAPE: ak.with_name(ak.Array([[{SCRIPT: 1, ESCAPE: text}] * 30, []]), text),
        MATH: [1, 2],
    }
    return awkzarr.to_zarr(ak.Array(fields, attrs={text: text}), store)


def wide(names, store):
    column = ak.unflatten(np.arange(6.0), [1, 2, 3])
    return awkzarr.to_zarr(ak.Array(dict.fromkeys(names, column)), store)


class Document(HTMLParser):
    """The tags, attribute names and texts of some HTML, as a browser would split it."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts, self._open = set(), set(), [], []
        self.titles, self._joined = [], False
        self.feed(html)
        assert not self._open

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}
        self.titles += [value for name, value in attrs if name == "title"]
        if tag == "wbr":
            self._joined = True
        else:
            self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        if self._joined:
            self.texts[-1], self._joined = self.texts[-1] + data, False
        elif data.strip() and self._open[-1] not in ("style", "pre"):
            self.texts.append(data.strip())

    @property
    def text(self):
        return "\n".join(self.texts)


def assert_lines(ax, *expected):
    assert len(ax.lines) == len(expected)
    for line, (x, y) in zip(ax.lines, expected, strict=True):
        assert_array_equal(line.get_xdata(), x)
        assert_array_equal(line.get_ydata(), y)


def mesh(ax):
    """The counts by x and y, and the edges along each."""
    (drawn,) = ax.collections
    corners = drawn.get_coordinates()
    return drawn.get_array().filled(0).T, corners[0, :, 0], corners[:, 0, 1]


def drawn(ax):
    return ax.patches[-1].get_data()[:2]


def ask(explorer, what, **request):
    """The answer that the front end would get."""
    answers = []
    explorer.send = answers.append
    explorer._handle_custom_msg({"id": 1, "view": "a", "ask": what, **request}, [])
    (answer,) = json.loads(json.dumps(answers, allow_nan=False))
    return answer


def histogram(explorer, field):
    answer = ask(explorer, "histogram", field=field, first=True)
    while "read" in answer:
        answer = ask(explorer, "histogram", field=field, first=False)
    return answer
