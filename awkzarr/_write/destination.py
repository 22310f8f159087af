"""A place to write to: whether that is allowed, and the commit of new rows to it."""

import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Literal, Self

from awkzarr._chunks import parts, writing
from awkzarr._chunks.parts import MissingObject, StoredPart
from awkzarr._errors import (
    Advice,
    AwkzarrError,
    ConflictError,
    PlaceTakenError,
    TypeMismatchError,
    with_advice,
)
from awkzarr._format import documents
from awkzarr._format.manifest import Commit, Contents, Manifest, part_time
from awkzarr._log import commits
from awkzarr._nodes.base import Node, Tree
from awkzarr._progress import Progress
from awkzarr._stores import groups
from awkzarr._stores.location import Location
from awkzarr._stores.store import Store
from awkzarr._stores.zipped import Zip
from awkzarr._write.batch import Header
from awkzarr._write.joining import joined_form
from awkzarr._write.options import Options

Mode = Literal["w-", "w", "a"]


def check_changeable(store: Store, state: Manifest) -> None:
    if state.zarr_format == 2 or not store.mutable:
        kind = "a Zarr v2 dataset" if store.mutable else "a zip file, or a store like it,"
        reason = f"{store.name}: {kind} is written once and never changed."
        raise with_advice(AwkzarrError, reason, Advice.COPY_TO_FOLDER)


def check_writable(store: Store) -> None:
    if store.read_only:
        raise PermissionError(f"{store.name}: the store is open for reading only")


def check_committable(store: Store, state: Manifest | None, names: Sequence[str]) -> None:
    """Refuse parts that `vacuum` may have removed."""
    for name in names:
        if state and part_time(name) < state.horizon:
            raise ConflictError(
                f"{store.name}: the part {name} is older than the last vacuum allowed for, and "
                "may be gone. Nothing was changed; write it again."
            )


def _format_for(location: Location, asked: int | None) -> int:
    """The Zarr format of the groups around a new dataset, if it may go there."""
    found = None
    for path in [*location.ancestors(), location.path]:
        place = location.root.child(path)
        if (node := groups.occupant(place)) is None:
            continue
        found = node.zarr_format
        if path != location.path and (not node.is_group or documents.ATTRIBUTE in node.attributes):
            kind = "an awkzarr dataset" if node.is_group else "a Zarr array"
            raise FileExistsError(f"{place.name} is {kind}, so nothing can be stored inside it")
    return found or asked or 3


class Destination:
    """Checks on creation that a write may go ahead. Leaving it without a commit undoes it."""

    def __init__(
        self,
        location: Location,
        mode: str,
        *,
        evolve: bool = False,
        zarr_format: int | None = None,
        durable: bool = False,
    ) -> None:
        if mode not in ("w-", "w", "a"):
            raise ValueError(f'mode must be "w-", "w" or "a", not {mode!r}')
        if zarr_format not in (None, 2, 3):
            raise ValueError(f"zarr_format must be 2 or 3, not {zarr_format!r}")
        check_writable(location.store)
        self.location, self.mode, self.evolve, self._durable = location, mode, evolve, durable
        self.store = store = location.store
        self.state = commits.load(store, mend=mode == "w")
        self._check_mode(self.state)
        if self.state is None and (holding := groups.holding(store)):
            reason = f"{store.name} holds {holding}, not an awkzarr dataset, and is never replaced."
            raise with_advice(PlaceTakenError, reason, Advice.CHOOSE_PLACE)
        self.zarr_format = (
            self.state.zarr_format if self.state else _format_for(location, zarr_format)
        )
        self._written: list[str] = []
        self._flushed: set[str] = set()
        self._exit = ExitStack()
        if isinstance(location.root, Zip):
            self.zarr_format = zarr_format or self.zarr_format
            location = self._draft(location.root)
            self.store, self.state = location.store, None
        elif zarr_format not in (None, self.zarr_format):
            raise ValueError(
                f"{store.name} lies in Zarr v{self.zarr_format}, and formats cannot be mixed"
            )
        elif self.state and not store.mutable:
            check_changeable(store, self.state)
        self._ancestors = location.root, location.ancestors()

    def _check_mode(self, state: Manifest | None) -> None:
        if state and self.mode == "w-":
            reason = f"{self.store.name} already holds a dataset."
            raise with_advice(PlaceTakenError, reason, Advice.CHOOSE_MODE)
        if state and self.mode == "a":
            check_changeable(self.store, state)
            if state.record:
                raise TypeMismatchError(f"{self.store.name} holds one ak.Record, not rows")

    def _draft(self, root: Zip) -> Location:
        """A new zip, which may only replace one that holds nothing but this dataset."""
        exists, location = os.path.exists(root.path), self.location
        if exists:
            path = location.path.split("/")
            others = [
                name
                for depth, folder in enumerate(location.ancestors())
                for name in groups.strangers(root.child(folder))
                if name != path[depth]
            ]
            if self.state is None or others or groups.strangers(location.store):
                raise FileExistsError(
                    f"{root.name} holds other data, and a zip file can only be replaced whole"
                )
        draft = self._exit.enter_context(root.draft(replace=exists, durable=self._durable))
        return Location(draft, location.path)

    @property
    def base(self) -> Manifest | None:
        """The dataset that new rows join."""
        return self.state if self.mode == "a" else None

    def joined(
        self, new: Sequence[Tree], earlier: tuple[Node, Iterable[Tree]] | None = None
    ) -> Node:
        """The form that the dataset would have, to refuse rows before they are written."""
        while True:
            try:
                return joined_form(self.store, self.base, new, evolve=self.evolve, earlier=earlier)
            except MissingObject:
                if (newer := self._newer(self.state)) is None:
                    raise
                self.state = newer

    def _newer(self, state: Manifest | None) -> Manifest | None:
        """A later state, which would explain why a part of this one is gone."""
        newer = state and commits.catch_up(self.store, state)
        return None if newer is state else newer

    def settings(self, options: Options, node: Node) -> writing.Settings:
        return options.settings(node, self.zarr_format, self.store.name, growing=self.evolve)

    def write(self, tree: Tree, settings: writing.Settings, progress: Progress) -> StoredPart:
        if self.state is None and not self._written:
            groups.ensure(*self._ancestors, self.zarr_format)
        part = writing.write_part(self.store, tree, settings, progress)
        self._written.append(part.entry.name)
        return part

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self.abandon(error)

    def abandon(self, error: BaseException) -> None:
        """Remove what was written, unless a commit may have taken it in."""
        writing.discard(self.store, self._written)
        self._written = []
        self._exit.__exit__(type(error), error, error.__traceback__)

    def commit(self, new: Sequence[StoredPart], header: Header) -> Manifest:
        base = self.base
        if self.mode == "a":
            header = header._replace(is_record=False)
        adds_nothing = not (any(part.entry.rows for part in new) or header.sets_fill_values)
        if base and adds_nothing and self.joined([part.tree for part in new]) is base.node:
            writing.discard(self.store, self._written)
            return base
        if self.state is None and not self._written:
            groups.ensure(*self._ancestors, self.zarr_format)
        written, self._written = self._written, []
        try:
            before, after = commits.commit(
                self.store,
                self.state,
                lambda state: self._change(state, new, header, written),
                durable=self._durable or self.state is not None,
                zarr_format=self.zarr_format,
            )
        except (AwkzarrError, FileExistsError):
            self._written = written
            raise
        self._exit.close()
        if before and self.mode == "w":
            self._remove(before)
        return after

    def _change(
        self, state: Manifest | None, new: Sequence[StoredPart], header: Header, own: list[str]
    ) -> Commit:
        self._check_mode(state)
        store, names = self.store, [part.entry.name for part in new]
        check_committable(store, state, names)
        keys = [parts.record_key(name, self.zarr_format) for name in names]
        if None in store.size_many(keys):
            raise ConflictError(f"{store.name} was removed during the write. Nothing was changed.")
        if state and (repeated := self._already_in(state, set(names) - set(own))):
            raise ConflictError(f"{store.name}: the part {repeated} has been committed before")
        base = state if self.mode == "a" else None
        try:
            node = joined_form(store, base, [part.tree for part in new], evolve=self.evolve)
        except MissingObject:
            if self._newer(state) is None:
                raise
            # Its number is taken, so this loses, and the change is made again for the new state.
            return Commit(action="append")
        for name in set(names) - self._flushed if state or self._durable else ():
            store.flush(parts.folder_of(name))
            self._flushed.add(name)
        entries = tuple(part.entry for part in new if part.entry.rows)
        if base is None:
            contents = Contents(
                form=new[0].record.form
                if new and node is new[0].node
                else documents.encode_form(node),
                length=sum(entry.rows for entry in entries),
                record=header.is_record,
                attrs=header.attrs,
                fill_values=header.fill_values,
                # Even with no rows, a part can hold categories.
                parts=entries or tuple(part.entry for part in new[:1]),
            )
            contents.__dict__["node"] = node
            return Commit(action="overwrite" if state else "create", contents=contents)
        fill_values = list((dict(base.fill_values) | dict(header.fill_values)).items())
        return Commit(
            action="append",
            form=None if node is base.node else documents.encode_form(node),
            fill_values=fill_values if header.sets_fill_values else None,
            append=entries,
        )

    def _already_in(self, state: Manifest, names: set[str]) -> str | None:
        if not names:
            return None
        known = {part.name for part in state.parts}
        if any(part_time(name) <= state.retired for name in names):
            known.update(*(commit.added() for commit in commits.read_log(self.store, state)))
        return min(names & known, default=None)

    def _remove(self, old: Manifest) -> None:
        """Delete what an overwritten dataset reached."""
        folders = {parts.folder_of(entry.name) for entry in old.parts}
        try:
            keys = [parts.record_key(entry.name, old.zarr_format) for entry in old.parts]
            for entry, raw in zip(old.parts, self.store.get_many(keys), strict=True):
                with suppress(AwkzarrError):
                    record = parts.parse(self.store, old.zarr_format, entry, raw, old).record
                    folders |= {array.folder for array in record.arrays if array.folder}
            for folder in folders:
                self.store.delete(folder)
        except Exception as error:
            warnings.warn(
                f"{self.store.name}: the new data is committed, but the old could not be deleted "
                f"({error}). `vacuum` removes it.",
                RuntimeWarning,
                stacklevel=2,
            )
