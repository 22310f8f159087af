from collections import Counter

import pytest

from awkzarr._core.parts import codecs


@pytest.fixture
def decoded(monkeypatch):
    """How often each chunk is decoded."""
    counts, decode = Counter(), codecs.decode

    def counted(chunks, *rest):
        if isinstance(chunks, codecs.WholeShard):
            counts.update([(bytes(chunks.data[-12:]), i) for i in range(chunks.chunks)])
        else:
            counts.update([bytes(chunk[-12:]) for chunk in chunks])
        decode(chunks, *rest)

    monkeypatch.setattr(codecs, "decode", counted)
    return counts
