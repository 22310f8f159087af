"""Awkward names, and a reader of HTML."""

from html.parser import HTMLParser

import awkward as ak
import numpy as np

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
