"""The fast path against zarr-python, zarrs and TensorStore, in both directions."""

import awkward as ak
import numcodecs.blosc
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from awkzarr._core.parts import codecs
from tests.support.other_readers import READERS
from tests.support.samples import events, every_node, long_doubles
from tests.support.stores import document, part_folders, unpacked


def _mixed():
    random, rows = np.random.default_rng(0), 700_000
    return ak.Array(
        {
            "several shards": random.random(rows),
            "decimals": np.round(random.normal(0, 50, rows), 3),
            "tokens": (random.zipf(1.15, rows) % 50_000).astype("i4"),
            "flags": random.random(rows) < 0.3,
            "noise": random.integers(0, 256, rows, "u1"),
            "zeros": np.zeros(rows, "i2"),
            "constant": np.full(rows, 0.1, "f4"),
            "true": np.ones(rows, bool),
        }
    )


def _pairs(layout, node):
    """Each buffer of a layout, with the number of its array and its stretch of that."""
    for role, number in node.get("buffers", {}).items():
        start, length = node.get("places", {}).get(role, (0, None))
        stretch = slice(start, length and start + length)
        yield np.asarray(getattr(layout, role)).reshape(-1), number, stretch
    children = getattr(layout, "contents", None) if layout.is_record or layout.is_union else None
    for i, child in enumerate(node.get("children", [])):
        yield from _pairs(children[i] if children else layout.content, child)


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    ("make", "options"),
    [
        (_mixed, {}),
        (lambda: ak.Array(every_node() | long_doubles()), {}),
        (lambda: events(0), {}),
        (lambda: events(3000), {"compression": None, "chunk_bytes": 1000}),
        (lambda: events(3000), {"compression": "small", "chunk_bytes": 1000}),
    ],
)
@pytest.mark.parametrize("bundle", [None, False])
def test_other_readers_get_every_buffer(read, make, options, bundle, store):
    array = make()
    ak.to_zarr(array, store, pack=False, bundle=bundle, **options)
    part = document(part_folders(store)[0])
    pairs = list(_pairs(array.layout, unpacked(part)["nodes"]))
    assert {number for _, number, _ in pairs} == set(range(len(part["arrays"])))
    for expected, number, stretch in pairs:
        found = read(store / part["arrays"][number]["path"])
        if found.dtype.kind in "iu" and found.itemsize < expected.itemsize <= 8:
            assert found.size * expected.itemsize >= 64 << 10
            found = found.astype(expected.dtype, casting="safe")
        assert found.dtype == expected.dtype or expected.dtype.char in "mMgG"
        assert found[stretch].tobytes() == expected.tobytes()


def test_each_buffer_gets_a_codec_that_suits_it(store):
    ak.to_zarr(_mixed(), store)
    arrays = document(part_folders(store)[0])["arrays"]
    codec = {array["path"].split("-")[-2]: array["codec"] for array in arrays}
    assert codec["flags"].endswith("bitshuffle")
    assert codec["decimals"] == "lz4-9-noshuffle"
    assert codec["decimals"].endswith("noshuffle")
    assert codec["zeros"] == codec["constant"] == "constant"
    assert len(arrays[0]["sizes"]) > 1


@pytest.mark.parametrize("cname", ["lz4", "zstd", None])
@pytest.mark.parametrize("shuffle", ["noshuffle", "shuffle", "bitshuffle"])
@pytest.mark.parametrize("chunk", [1000, 300_000])
@pytest.mark.parametrize("slots", [0, 3])
def test_the_fast_path_decodes_what_zarr_python_wrote(cname, shuffle, chunk, slots, store):
    random = np.random.default_rng(0)
    values = random.integers(1, 500, 6 * chunk, "i4")
    # Blosc stores this chunk as it is, and so unlike its neighbours.
    values[-chunk:] = random.integers(-(2**31), 2**31, chunk)
    chain = [BloscCodec(cname=cname, shuffle=shuffle)] if cname else []
    zarr.create_array(
        store,
        data=values,
        chunks=(chunk,),
        shards=(chunk * slots,) if slots else None,
        compressors=[*chain, Crc32cCodec()],
    )
    out = np.empty_like(values).reshape(6 // (slots or 1), -1)
    for number, row in enumerate(out):
        data = memoryview((store / "c" / str(number)).read_bytes())
        chunks = [data]
        if slots:
            index = np.frombuffer(data[-16 * slots - 4 : -4], "<u8").reshape(slots, 2)
            chunks = [data[start : start + length] for start, length in index.tolist()]
        assert all(map(codecs.is_intact, chunks))
        codecs.decode(chunks, f"{cname}-5-{shuffle}" if cname else "none", row.dtype, row)
    assert np.array_equal(out.reshape(-1), values)


def test_bloscs_thread_setting_is_left_to_its_users(store, monkeypatch):
    assert numcodecs.blosc.use_threads is False, "zarr no longer turns Blosc's threads off"
    monkeypatch.setattr(numcodecs.blosc, "use_threads", True)
    array = events(100_000)
    assert ak.array_equal(ak.to_zarr(array, store).read(), array)
    assert numcodecs.blosc.use_threads is True
