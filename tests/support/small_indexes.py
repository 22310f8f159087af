"""Limits under which the index of a few rows goes through all that one of millions would."""


def shrink(monkeypatch):
    for name, value in {"ROWS": 5, "STRETCHES": 3, "PARTS": 3}.items():
        monkeypatch.setattr(f"awkzarr._core.write.key_indexes._MOST_{name}", value)
    monkeypatch.setattr("awkzarr._core.write.key_indexes._MERGED_ROWS", 12)
    monkeypatch.setattr("awkzarr._core.write.key_indexes._MERGED_PER_ROW", 1)
    monkeypatch.setattr("awkzarr._core.write.row_sets._INLINE_STEPS", 6)
    monkeypatch.setattr("awkzarr._core.keys.buckets._LOAD_BITS", 1)
    # Use the index for any number of keys.
    monkeypatch.setattr("awkzarr._core.read.key_indexes._ROWS_PER_KEY", 1e-3)
