"""Zarr stores that count or fail, and ways to look at and to forge what is stored."""

import asyncio
import base64
import errno
import hashlib
import json
import re
import struct
import zlib
from pathlib import Path

from zarr.storage import LocalStore, WrapperStore

_ROLES = ("offsets", "starts", "stops", "tags", "index", "mask")


class Counting(WrapperStore):
    """Records each read, and the longest chain of reads in which each waited for the last."""

    def __init__(self, store):
        super().__init__(LocalStore(store) if isinstance(store, Path) else store)
        self._started = 0
        self.reset()

    def reset(self):
        self.reads, self.round_trips = [], 0

    async def get(self, key, prototype, byte_range=None):
        trip = self.round_trips + 1
        # No read ends while others still arrive, so those asked for together count as one trip.
        self._started, seen = self._started + 1, None
        while seen != self._started:
            seen = self._started
            await asyncio.sleep(0.02)
        data = await self._store.get(key, prototype, byte_range)
        self.reads.append((key, len(data) if data is not None else 0))
        self.round_trips = max(self.round_trips, trip)
        return data

    async def getsize(self, key):
        return await self._store.getsize(key)

    @property
    def chunk_reads(self):
        return [(key, size) for key, size in self.reads if re.search(r"/c[./]\d+$", key)]

    @property
    def arrays(self):
        """The arrays whose chunks were read, by their names without the number."""
        return {key.split("/")[2].split("-", 1)[1] for key, _ in self.chunk_reads}


class Faults:
    """Fails the nth operation: "before" or "after" it takes effect; or from then on, either all
    that write ("full disk") or all ("crash")."""

    KINDS = ("before", "after", "full disk", "crash")

    def __init__(self, at, kind):
        self.at, self.kind, self.count = at, kind, 0

    def _fails(self, writes):
        number, self.count = self.count, self.count + 1
        if self.kind in ("before", "after"):
            return number == self.at
        return number >= self.at and (writes or self.kind == "crash")

    def error(self):
        return OSError(errno.ENOSPC if self.kind == "full disk" else errno.EIO, "injected")

    def wrap(self, function, *, writes):
        def wrapped(*args, **kwargs):
            if not self._fails(writes):
                return function(*args, **kwargs)
            if self.kind == "after":
                function(*args, **kwargs)
            raise self.error()

        return wrapped

    async def run(self, function, *args, writes):
        if not self._fails(writes):
            return await function(*args)
        if self.kind == "after":
            await function(*args)
        raise self.error()


class Failing(WrapperStore):
    def __init__(self, store, faults):
        super().__init__(store)
        self._faults = faults

    async def get(self, key, prototype, byte_range=None):
        return await self._faults.run(self._store.get, key, prototype, byte_range, writes=False)

    async def set(self, key, value):
        await self._faults.run(self._store.set, key, value, writes=True)

    async def set_if_not_exists(self, key, value):
        await self._faults.run(self._store.set_if_not_exists, key, value, writes=True)

    async def delete(self, key):
        await self._faults.run(self._store.delete, key, writes=False)

    async def delete_dir(self, prefix):
        await self._faults.run(self._store.delete_dir, prefix, writes=False)


def files(folder):
    """Every file under a folder, by its key."""
    found = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def document(folder):
    """The `awkzarr` attribute of a group."""
    return json.loads((Path(folder) / "zarr.json").read_bytes())["attributes"]["awkzarr"]


def part_folders(store):
    return [Path(store) / "parts" / part[0] for part in document(store)["parts"]]


def inflated(text):
    return zlib.decompress(base64.b64decode(text))


def deflated(data):
    return base64.b64encode(zlib.compress(data)).decode()


def pieces(part):
    """The compressed keys of a part document, as JSON data."""
    tables = {key: struct.iter_unpack("<3Q", inflated(part[key])) for key in ("nodes", "buffers")}
    return {
        "form": json.loads(inflated(part["form"])),
        "statistics": [json.loads(inflated(page)) for page in part["statistics"]],
    } | {key: list(map(list, rows)) for key, rows in tables.items()}


def packed(found):
    """The keys of a part document that hold these `pieces`."""
    form = _canonical(found["form"])
    keys = {"form": deflated(form), "form_digest": hashlib.sha256(form).hexdigest()[:16]}
    for key in ("nodes", "buffers"):
        keys[key] = deflated(b"".join(struct.pack("<Q", n) for row in found[key] for n in row))
    return keys | {"statistics": [deflated(_canonical(page)) for page in found["statistics"]]}


def unpacked(part):
    """The form and the nodes of a part document, with the nodes nested as in format 1."""
    found = pieces(part)

    def node(number, form):
        length, child, buffer = found["nodes"][number]
        page, at = found["statistics"][number // 128], number % 128
        below = form.get("contents") or ([form["content"]] if "content" in form else [])
        roles = [key for key in _ROLES if key in form] + ["data"] * ("primitive" in form)
        own = dict(zip(roles, found["buffers"][buffer:], strict=False))
        entry = {
            "buffers": {role: array for role, (array, *_) in own.items()},
            "places": {
                role: place
                for role, (array, *place) in own.items()
                if place != [0, part["arrays"][array]["length"]]
            },
            "children": [node(child + i, one) for i, one in enumerate(below)],
            "summary": page["summaries"][at],
            "blocks": page["blocks"][at],
            "digest": part.get("digests", {}).get(str(number)),
        }
        return {"length": length} | {key: value for key, value in entry.items() if value}

    return {"form": found["form"], "nodes": node(0, found["form"])}


def as_version_1(part):
    """Rewrite a part document in place, as release 1.1 would have laid it out."""
    part.update(unpacked(part), version=[1, 1])
    for key in ("form_digest", "buffers", "statistics", "digests"):
        part.pop(key, None)


def _canonical(data):
    return json.dumps(data, sort_keys=True, ensure_ascii=False, separators=(",", ":")).encode()


def is_bundled(folder):
    """Whether some buffer of the part in a folder has less than the whole of its array."""
    part = document(folder)
    return any(n < part["arrays"][array]["length"] for array, _, n in pieces(part)["buffers"])


def checksum(body):
    """As docs/format.md defines it."""
    body = {key: value for key, value in body.items() if key != "checksum"}
    return hashlib.sha256(_canonical(body)).hexdigest()[:16]


def forge(folder, change):
    """Change a group's attribute, and make every checksum over it match."""
    path = Path(folder) / "zarr.json"
    group = json.loads(path.read_bytes())
    body = group["attributes"]["awkzarr"]
    change(body)
    body["checksum"] = checksum(body)
    path.write_text(json.dumps(group))

    def relist(manifest):
        for part in manifest["parts"]:
            if part[0] == path.parent.name:
                part[2] = body["checksum"]

    if path.parent.parent.name == "parts":
        forge(path.parents[2], relist)


def forge_pieces(folder, change):
    """Change the `pieces` of a part's document, and make every checksum over them match."""

    def repack(part):
        change(found := pieces(part))
        part.update(packed(found))

    forge(folder, repack)
