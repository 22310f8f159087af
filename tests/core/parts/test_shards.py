"""Shards that are encoded, checked and decoded in one go, as large arrays have them."""

import struct
from unittest import mock

import awkward as ak
import numcodecs.blosc
import numpy as np
import pytest
from google_crc32c import value as crc32c
from zarr.storage import LocalStore

import awkzarr
from awkzarr import CorruptDataError
from awkzarr._core.parts import codec_choice
from tests.support.other_readers import READERS
from tests.support.stores import document, forge, part_folders

LENGTH = 300_001


def _short_floats(random):
    return (random.normal(0, 2, LENGTH).astype("f4").view("u4") & 0xFFFFE000).view("f4")


def _noisy_in_places(random):
    """Blosc cannot shorten some of these chunks, and the last is one of those."""
    values = _short_floats(random).view("u4")
    for at in (9000, LENGTH - 5000):
        values[at : at + 9000] = random.integers(0, 2**32, len(values[at : at + 9000]))
    return values


def _words(random):
    words = [random.bytes(random.integers(3, 12)) for _ in range(40)]
    return np.frombuffer(b"".join(words[i] for i in random.integers(0, 40, LENGTH)), "u1")


def _sorted(random):
    return random.integers(0, 9, LENGTH).cumsum()


def _sorted_runs(random):
    return np.sort(random.uniform(100, 2000, (LENGTH // 400, 400))).ravel()


def _rounded(random):
    return np.round(random.normal(0, 50, 4 * LENGTH), 3)


#: Values for each way of storing an array, with the codec and the data type that they get.
KINDS = {
    "bits": (_short_floats, "lz4-9-bitshuffle", "float32"),
    "noisy in places": (_noisy_in_places, "lz4-9-bitshuffle", "uint32"),
    "booleans": (lambda random: random.random(LENGTH) < 0.3, "lz4-9-bitshuffle", "bool"),
    "sorted": (_sorted, "lz4-9-shuffle", "int32"),
    "offsets": (_sorted, "lz4-5-shuffle", "int32"),
    "sorted runs": (_sorted_runs, "lz4-9-shuffle", "float64"),
    "rounded": (_rounded, "lz4-9-noshuffle", "float64"),
    "noise": (lambda random: random.integers(0, 2**63, LENGTH), "none", "int64"),
    "narrow noise": (lambda random: random.integers(0, 2**16, LENGTH), "none", "uint16"),
    "words": (_words, "zstd-1-noshuffle", "uint8"),
}


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr("awkzarr._core.parts.array_writing._SHARD_BYTES", 256 << 10)


def written(kind, store, **options):
    values = KINDS[kind][0](np.random.default_rng(0))
    choose = codec_choice.choose

    def chosen(array, *args):
        # Flat values get the chunks of offsets too, so that every kind is one array.
        return choose(array._replace(is_index=kind == "offsets"), *args)

    with mock.patch.object(codec_choice, "choose", chosen):
        ak.to_zarr(values, store, **options)
    (entry,) = document(part_folders(store)[0])["arrays"]
    return values, entry, [store / entry["path"] / f"c.{i}" for i in range(len(entry["sizes"]))]


def chunk_places(data, entry):
    index = np.frombuffer(data[-16 * entry["shard"] - 4 : -4], "<i8").reshape(-1, 2)
    return [(start, start + length) for start, length in index.tolist() if length > 0]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_shard_is_plain_zarr(kind, store):
    values, entry, shards = written(kind, store)
    assert (entry["codec"], entry["dtype"]) == KINDS[kind][1:]
    assert entry["totals"] == [crc32c(one.read_bytes()) for one in shards]
    for read in READERS:
        assert np.array_equal(read(store / entry["path"]), values)
    for place in (store, LocalStore(store)):
        assert ak.from_zarr(place).to_numpy().tobytes() == values.tobytes()
        assert np.array_equal(ak.from_zarr(place, rows=slice(5, None, 7001)), values[5::7001])


@pytest.mark.parametrize("chunk_bytes", [3, 2100, 20_001, 65_536, 100_000])
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c16"])
def test_any_size_of_chunk_suits_any_size_of_item(dtype, chunk_bytes, store):
    random, count = np.random.default_rng(0), min(200 * chunk_bytes, 500_000) // int(dtype[1:])
    # The first column is for a shuffle of bits, and the second for no shuffle.
    words = np.frombuffer(random.bytes(30 * 48), "V48")[random.integers(0, 30, count)]
    columns = {"a": random.integers(0, 5, count).astype(dtype), "b": words.view(dtype)[:count]}
    ak.to_zarr(columns, store, compression="fast", chunk_bytes=chunk_bytes, bundle=False)
    entries, found = document(part_folders(store)[0])["arrays"], ak.from_zarr(store)
    for entry, (name, values) in zip(entries, columns.items(), strict=True):
        assert entry["chunk"] * np.dtype(entry["dtype"]).itemsize <= max(chunk_bytes, 16)
        assert found[name].to_numpy().tobytes() == values.tobytes()
        for read in READERS:
            assert read(store / entry["path"]).astype(dtype).tobytes() == values.tobytes()


@pytest.mark.parametrize("compression", ["auto", "fast", "small"])
@pytest.mark.parametrize("chunk_bytes", [None, 1000, 16_000, 70_000, 1 << 17, 3 << 20])
@pytest.mark.parametrize("kind", ["noisy in places", "offsets", "words"])
def test_any_size_of_chunk_is_plain_zarr(kind, chunk_bytes, compression, store):
    values, entry, _ = written(kind, store, compression=compression, chunk_bytes=chunk_bytes)
    assert entry["chunk"] * np.dtype(entry["dtype"]).itemsize <= (chunk_bytes or 128 << 10)
    assert np.array_equal(READERS[-1](store / entry["path"]), values)
    assert np.array_equal(ak.from_zarr(store), values)


@pytest.mark.parametrize("kind", ["bits", "booleans", "sorted", "offsets", "words"])
def test_blosc_is_called_for_shards_and_not_for_chunks(kind, store, monkeypatch):
    sizes = {"compress": [], "decompress": []}
    for name, seen in sizes.items():
        real = getattr(numcodecs.blosc, name)
        monkeypatch.setattr(
            numcodecs.blosc, name, lambda *args, real=real, seen=seen: seen.append(1) or real(*args)
        )
    values, _, shards = written(kind, store)
    assert np.array_equal(ak.from_zarr(store), values)
    assert len(sizes["decompress"]) == len(shards)
    # Up to six trials of codecs, and the padded last chunk.
    assert len(sizes["compress"]) <= len(shards) + 7


@pytest.mark.parametrize("through", [str, LocalStore])
@pytest.mark.parametrize("kind", ["bits", "offsets", "narrow noise", "words"])
def test_a_flipped_bit_anywhere_in_a_shard_is_found(kind, through, store):
    values, entry, shards = written(kind, store)
    data, random = shards[0].read_bytes(), np.random.default_rng(1)
    places = chunk_places(data, entry)
    # Blosc's header and table, the head and the checksum of a chunk, the seal, and the index.
    edges = [*range(24), *range(places[1][0] - 4, places[1][0] + 20), places[-1][1], -5, -1]
    for at in [*edges, *random.integers(0, len(data), 20).tolist()]:
        damaged = bytearray(data)
        damaged[at] ^= 1 << random.integers(8)
        shards[0].write_bytes(damaged)
        ds = awkzarr.open(through(store))
        for use in (ds.read, ds.verify):
            with pytest.raises(CorruptDataError, match=r"c\.0"):
                use()
        assert ds[-1] == values[-1]


@pytest.mark.parametrize("compression", ["fast", None])
def test_swapped_chunks_are_found_though_the_total_stays_the_same(compression, store):
    # The chunks hold 0 and 255 in turn, and so have one length.
    values = np.repeat(np.arange(32) % 2 * 255, 16_000).astype("u1")
    ak.to_zarr(values, store, compression=compression, chunk_bytes=16_000)
    (entry,) = document(part_folders(store)[0])["arrays"]
    shard = store / entry["path"] / "c.0"
    data = shard.read_bytes()
    (a, b), (c, d) = chunk_places(data, entry)[:2]
    swapped = data[:a] + data[c:d] + data[a:b] + data[d:]
    assert b - a == d - c
    assert crc32c(swapped) == entry["totals"][0]
    shard.write_bytes(swapped)
    with pytest.raises(CorruptDataError, match="chunk 0 is not the one"):
        ak.from_zarr(store)


@pytest.mark.parametrize(
    ("at", "value"),
    [(4, 1), (4, 2**31 - 1), (8, 0), (8, 2**31 - 1), (12, 2**31 - 1), (12, 3), (16, 2**31 - 1)],
)
def test_a_false_blosc_header_is_refused_though_the_total_matches(at, value, store):
    _, _, shards = written("bits", store)
    data = bytearray(shards[0].read_bytes())
    struct.pack_into("<I", data, at, value)
    shards[0].write_bytes(data)
    (part,) = part_folders(store)
    forge(part, lambda body: body["arrays"][0]["totals"].__setitem__(0, crc32c(bytes(data))))
    with pytest.raises(CorruptDataError, match=r"c\.0"):
        ak.from_zarr(store)


def test_an_array_with_too_few_totals_is_refused(store):
    written("bits", store)
    forge(part_folders(store)[0], lambda body: body["arrays"][0]["totals"].pop())
    with pytest.raises(CorruptDataError, match="totals"):
        ak.from_zarr(store)


def test_bloscs_own_threads_may_store_blocks_in_any_order(store, monkeypatch):
    monkeypatch.setattr(numcodecs.blosc, "use_threads", True)
    monkeypatch.setenv("AWKZARR_THREADS", "1")
    before = numcodecs.blosc.set_nthreads(8)
    try:
        values, entry, _ = written("words", store)
    finally:
        numcodecs.blosc.set_nthreads(before)
    assert np.array_equal(READERS[-1](store / entry["path"]), values)
    assert np.array_equal(ak.from_zarr(store), values)
