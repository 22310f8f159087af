"""Makes a dataset with a damaged log, or with lost parts, writable again. It deletes nothing.

`log/salvage.py` recovers a state from what is left of the log. This module checks that state
against the stored parts, reports the damage, and commits what can be kept. `repair_rows.py` works
out which rows are kept.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile

import msgspec

from awkzarr._core.errors import (
    CorruptDataError,
    Damage,
    FormatVersionError,
    StaleDatasetError,
    TypeMismatchError,
    quoted,
)
from awkzarr._core.filter.keys import is_key
from awkzarr._core.format import documents
from awkzarr._core.format.commit import Commit, Repair
from awkzarr._core.format.documents import part_time
from awkzarr._core.format.json_values import EncodedForm
from awkzarr._core.format.manifest import (
    Contents,
    Edits,
    KeyIndex,
    Manifest,
    PartEntry,
    PartMapping,
    Tags,
    merged_mappings,
)
from awkzarr._core.layout import grids
from awkzarr._core.layout.field_patches import is_plain_way, sparse
from awkzarr._core.layout.node import Path
from awkzarr._core.log import commits, committing, salvage, state
from awkzarr._core.log.timeline import Timeline
from awkzarr._core.maintain.index_checks import check_index, of_index
from awkzarr._core.maintain.repair_rows import KeptRows, RowSets
from awkzarr._core.maintain.verify import damage_to_ranges
from awkzarr._core.parts import stored_parts
from awkzarr._core.parts.stored_parts import StoredPart
from awkzarr._core.read.key_indexes import name_of
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Store
from awkzarr._core.threads import cached_property
from awkzarr._core.write.destination import begin_change, check_changeable
from awkzarr._core.write.join_state import Joining
from awkzarr._core.write.key_indexes import SetIndex, Upkeep
from awkzarr._core.write.receipts import Part, receipt
from awkzarr._core.write.rows import NO_HEADER
from awkzarr._core.write.transaction import Transaction


@dataclass(frozen=True)
class RepairReport:
    """What `repair` found, and what the dataset has, or would have, after it.

    Attributes
    ----------
    found
        A `Damage` for each thing that is wrong; none for a sound dataset.
    rows, parts
        How many rows and parts the repaired dataset has.
    unplaced
        The names of the folders in `parts/` that are not in the dataset. They may hold the rows of
        a lost commit, but also those of a failed write, or an older copy of rows that are kept.
    recoverable
        A `Part` for each unplaced part that can be read. `awkzarr.commit` takes them.
    applied
        Whether this call changed the store.
    needs_apply
        Whether a call with `apply=True` would still change the store.
    doubts
        A `Damage` for each reason why the repaired dataset may show deleted rows or outdated
        values. If there is any, applying it needs `accept_doubts=True`.
    """

    found: tuple[Damage, ...]
    rows: int
    parts: int
    unplaced: tuple[str, ...]
    recoverable: tuple[Part, ...]
    needs_apply: bool
    applied: bool = False
    doubts: tuple[Damage, ...] = ()

    def __str__(self) -> str:
        lines = [f"Found: {one}" for one in self.found] or ["Found nothing to repair."]
        lines += [f"In doubt: {one}" for one in self.doubts]
        verb = "Kept" if self.applied else "Would keep" if self.needs_apply else "It has"
        lines.append(f"{verb} {self.rows:,} row(s) in {self.parts:,} part(s).")
        rows = {part.name: f"{part.rows:,} row(s)" for part in self.recoverable}
        lines += [f"Not placed: parts/{n}, {rows.get(n, 'unreadable')}" for n in self.unplaced]
        return "\n".join(lines)


def repair(store: Store, message: str | None, *, apply: bool, accept_doubts: bool) -> RepairReport:
    """Survey a store, and with `apply` mend it. After a lost race, the survey is made again."""
    while True:
        survey = _Survey(store)
        report = survey.report()
        if not (apply and report.needs_apply):
            return report
        if report.doubts and not accept_doubts:
            raise _refusal(store, report.doubts)
        groups.ensure(store, survey.missing_groups(), 3)
        if not survey.needs_commit:
            assert survey.state is not None
            # A manifest's `commit` is the last number read, even if that commit was passed over.
            state = msgspec.structs.replace(survey.state, commit=survey.log.end - 1)
            committing.rewrite_root(store, state)
            if survey.index_damage:
                # A commit of its own keeps the earlier versions, which a repair's commit ends.
                with begin_change(store, state, message) as transaction:
                    transaction.commit(SetIndex(store.name, list(survey.index_damage)))
            return replace(report, needs_apply=False, applied=True)
        with Transaction(store, survey.state, message=message) as transaction:
            commit = Commit(
                action="repair",
                contents=survey.rows.contents(transaction),
                repair=Repair(survey.to_spare()),
                tags=survey.tags,
                horizon=survey.log.horizon,
            )
            commit = Upkeep(transaction).applied(survey.state, commit)
            if transaction.try_commit(commit, survey.log.end):
                return replace(report, needs_apply=False, applied=True)


def _refusal(store: Store, doubts: tuple[Damage, ...]) -> CorruptDataError:
    lines = [
        f"{store.name}: a repair could bring back deleted rows or outdated values:",
        *(f"  {one}" for one in doubts),
        "Nothing was changed. Put back what is lost, or pass accept_doubts=True.",
    ]
    error = CorruptDataError("\n".join(lines))
    error.damage = doubts
    return error


def has_remains(store: Store) -> bool:
    """Whether a store holds a manifest, a commit or a part. It raises for a Zarr 2 export."""
    if store.size(groups.V3) is None and store.size(groups.V2_GROUP) is not None:
        check_changeable(store, 2)
    with suppress(CorruptDataError):
        if state.read_root(store) is not None:
            return True
    return bool(commits.listed(store) or stored_parts.listed(store))


class _Parts:
    """Every part that has a folder in a store, and which of their documents can be read."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.names = sorted(stored_parts.listed(store))
        self.whole: dict[str, StoredPart] = {}
        self.problems: dict[str, str] = {}
        for name in self.names:
            raw = store.get(stored_parts.document_key(name, 3), documents.MAX_BYTES)
            try:
                with documents.parsing(store.name, stored_parts.document_key(name, 3)):
                    entry = (document := stored_parts.parse_document(store, 3, name, raw)).entry()
                    document.arrays()
                self.whole[name] = stored_parts.parse(store, 3, entry, raw, None)
            except FormatVersionError:
                raise
            except CorruptDataError as error:
                self.problems[name] = error.problem

    def problem_with(self, entry: PartEntry) -> str | None:
        """Return what is wrong with the document of a listed part, or None if it is sound."""
        if (part := self.whole.get(entry.name)) is None:
            return self.problems.get(entry.name, "it is missing")
        return None if part.entry == entry else "it is not the document that the manifest lists"

    def is_incomplete(self, entry: PartEntry) -> bool:
        return bool(self.problem_with(entry) or self.lacking_objects(entry.name))

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return self._store.sizes("parts")

    def lacking_objects(self, name: str) -> int:
        """Return how many of a part's objects are missing or cut. The part must be in `whole`."""
        return sum(
            self._sizes.get(array.key(number, 3)) != size
            for array in self.whole[name].arrays()
            for number, size in enumerate(array.sizes)
        )


class _Survey:
    """What is wrong with a dataset, and the contents that a repair would commit."""

    def __init__(self, store: Store) -> None:
        self._store, self.log, self._parts = store, salvage.read(store), _Parts(store)
        entries = {name: part.entry for name, part in self._parts.whole.items()}
        self._recovery = recovery = salvage.Recovery(store, self.log, entries)
        self.state = recovery.state and self._with_true_ranges(recovery.state)
        #: The damage that only a commit can mend, unlike a bad root, which is simply written again.
        self.damage = [*self.log.commit_damage, *recovery.damage]
        if self.state is None and not self.damage:
            self.damage.append(Damage(commits.key_of(0), "it is missing"))
        #: The damage to each part with values that cannot be kept, by the part's name.
        self._lost: dict[str, Damage] = {}
        self._old = old = self.state or salvage.nothing()
        row_sets = RowSets(store, self.log.commits)
        self.rows = KeptRows(store, old, self._contents(old, recovery.sure), self._lost, row_sets)
        self.damage += [*self.rows.damage, *row_sets.damage]
        self._tag_damage: list[Damage] = []
        self.tags = self._tags(old.tags)
        self.set_aside = self.log.set_aside()
        self.unplaced = self._unplaced()
        # Without the root, nothing shows whether the last commits are lost too. Their parts would
        # look like leftovers, and only a repair's commit keeps `vacuum` from deleting those.
        self.needs_commit = bool(
            self.damage or (self.log.root_damage and set(self.unplaced) - self.set_aside)
        )
        doubts = recovery.doubts(positions_matter=self.rows.grid is not None)
        self.doubts = (*doubts, *self._doubts_of_the_end(), *row_sets.doubts)
        #: The damage to each index, by its key. A repair's commit makes all indexes anew anyway.
        self.index_damage = {} if self.needs_commit else dict(self._damaged_indexes(old))

    def _damaged_indexes(self, state: Manifest) -> Iterable[tuple[tuple[Path, ...], Damage]]:
        for index in state.indexes:
            for part in filter(self._parts.is_incomplete, index.parts):
                folder = stored_parts.folder_of(part.name)
                yield index.on, of_index(index, folder, "it is missing or incomplete")
                break
            else:
                yield from self._untrue(state, index)

    def _untrue(
        self, state: Manifest, index: KeyIndex
    ) -> Iterable[tuple[tuple[Path, ...], Damage]]:
        """Yield the damage that only reading an index shows. Damage to the rows does not count."""
        own = tuple(stored_parts.folder_of(part.name) for part in index.parts)
        try:
            with suppress(StaleDatasetError):
                check_index(Snapshot(self._store, state), index)
        except CorruptDataError as error:
            if error.key.startswith(own) or f"its index on {name_of(index)}" in error.problem:
                yield index.on, of_index(index, error.key, error.problem)

    def _with_true_ranges(self, state: Manifest) -> Manifest:
        """Return a state with its parts' ranges worked out anew, and note if any were wrong."""
        found, damages = {}, list[Damage]()
        for entry in state.value_parts:
            if self._parts.problem_with(entry):
                continue
            part = self._parts.whole[entry.name]
            # Statistics that cannot be parsed are damage to the part, which `verify` reports.
            with suppress(CorruptDataError):
                if damage := damage_to_ranges(state, part):
                    damages.append(damage)
                found[entry.checksum] = part.ranges()
        self.log.root_damage += damages[:1]
        return msgspec.structs.replace(state, ranges={}).with_ranges(found)

    def _doubts_of_the_end(self) -> Iterable[Damage]:
        """Yield any sign of a lost commit after the last one, unless the root rules that out."""
        log, state = self.log, self.state
        is_needed = self.damage or log.root_damage
        if not (is_needed and state and state.commit == log.end - 1):
            return
        if log.root and log.root.commit == state.commit:
            return
        names = set(log.uncommitted(self._parts.whole)) - self.set_aside - state.part_names()
        strays = sorted(name for name in names if part_time(name) > self._recovery.time_after_gap)
        if strays or log.has_trace_at_end:
            sign = (
                f"no commit has {stored_parts.folder_of(strays[0])}"
                if strays
                else "a trace of it is left"
            )
            problem = f"this commit may have been made and lost, as {sign}"
            yield Damage(commits.key_of(log.end), f"{problem}. It may have changed any value")

    def _contents(self, state: Manifest, sure: Manifest | None) -> Contents:
        """Return the parts with rows that can be kept, listing patches of whole rows as appends.

        `sure` is the last state whose form and mappings no lost commit can have changed.
        """
        kept = []
        for entry in state.value_parts:
            # New items are of no use without their places.
            patch = state.field_patches.get(entry.name)
            for one in (entry, patch.behind) if patch and patch.behind else (entry,):
                if problem := self._parts.problem_with(one):
                    self._lost[entry.name] = Damage(stored_parts.document_key(one.name, 3), problem)
                    break
            else:
                kept.append(self._parts.whole[entry.name])
        known: list[StoredPart] = []
        if sure is not None:
            entries = set(sure.value_parts)
            known = list(takewhile(lambda part: part.entry in entries, kept))
        base = _with_only(sure, known) if sure and known else None
        if not kept:
            return _with_parts(state, state.form, [], ())
        try:
            stored_parts.load(self._store, 3, [part.entry for part in known], base)
        except CorruptDataError as error:
            self.damage.append(Damage(error.key, error.problem))
            base, known = None, []
        return self._rejoined(state, base, known, kept[len(known) :])

    def _rejoined(
        self,
        state: Manifest,
        base: Manifest | None,
        known: list[StoredPart],
        later: list[StoredPart],
    ) -> Contents:
        """Return contents in which the `later` parts have joined the `known` ones, as appends do.

        `base` has the form and the mappings of the `known` parts.
        """
        joining, joined = Joining.start(self._store, base, evolve=True), []
        for part in later:
            grid = state.edits.grid if part.name in state.cell_patches else ()
            tree = grids.in_grid(part.own_tree, grid)
            try:
                if patch := state.field_patches.get(part.name):
                    if not (joining.node.fields() and is_plain_way(joining.node, patch.wanted)):
                        raise TypeMismatchError("nothing tells which records it belongs in")
                    tree = part.in_form(sparse(part.node, patch.wanted))
                joining = joining.with_rows([tree])
                joined.append(part)
            except TypeMismatchError:
                problem = "its type does not go with that of the other parts"
                self._lost[part.name] = Damage(stored_parts.document_key(part.name, 3), problem)
        mappings = joining.mappings([part.name for part in joined])
        if base and not joining.changes_form:
            mappings = merged_mappings([*base.mappings, *mappings])
        return _with_parts(state, EncodedForm.of(joining.node), known + joined, mappings)

    def _tags(self, tags: Tags) -> Tags:
        """Return the tags whose versions can still be worked out, and note damage for the rest."""
        versions = Timeline(self._store, self.log.end - 1 if tags else -1, set(tags.values()))
        known = versions.readable()
        for name, version in tags.items():
            lost = (
                list(self._lost_parts_of(versions.states[version], name))
                if version in known
                else []
            )
            if lost and self._recovery.lost_tagging is not None:
                # The lost commit may have removed the tag, and a vacuum then deleted its parts.
                known.remove(version)
            else:
                self._tag_damage += lost
        for name, version in tags.items():
            if version not in known:
                problem = f"its tag {quoted(name)} is dropped, as version {version} is lost"
                self.damage.append(Damage(groups.V3, problem))
        if (number := self._recovery.lost_tagging) is not None:
            self.damage.append(Damage(commits.key_of(number), "any tag that it added is dropped"))
        return {name: version for name, version in tags.items() if version in known}

    def _lost_parts_of(self, version: Manifest, tag: str) -> Iterable[Damage]:
        """Yield the damage to a tagged version's parts, which only the user can put back."""
        for entry in version.all_parts():
            if problem := self._parts.problem_with(entry):
                advice = "Put it back, or remove the tag"
                yield Damage(
                    stored_parts.document_key(entry.name, 3), f"{problem}. {advice}", tags=(tag,)
                )
            elif lacking := self._parts.lacking_objects(entry.name):
                problem = f"{lacking:,} of its objects are missing or cut"
                yield Damage(stored_parts.folder_of(entry.name), problem, tags=(tag,))

    def _unplaced(self) -> list[str]:
        """Return the stored parts that the repaired dataset does not account for."""
        used = *self.rows.unchanged(), *self._old.edits.position_parts
        kept = {part.name for part in used} & self._parts.whole.keys()
        newest_first = list(reversed(self.log.commits.values()))
        # A part needs no place if its rows live on in the parts that replaced it.
        placed = set(kept) if self.damage else kept | (self.log.committed - self.set_aside)
        # But a replaced part may be all that is left of a version whose tag is dropped.
        drops_tags = self.tags != self._old.tags or self._recovery.lost_tagging is not None
        for one in (one for commit in newest_first if not drops_tags for one in commit.replace):
            if placed.issuperset(entry.name for entry in one.new):
                placed.update(one.old)
        folders = {array.folder for name in kept for array in self._parts.whole[name].arrays()}
        return [
            name
            for name in self._parts.names
            if not (name in placed or documents.is_of_index(name))
            and (stored_parts.folder_of(name) not in folders or name in self.set_aside)
        ]

    def to_spare(self) -> tuple[str, ...]:
        """Return the parts that `vacuum` must spare: the unplaced ones, and the missing ones.

        A missing part may yet arrive, if the dataset is still being copied.
        """
        listed = self._old.part_names()
        missing = (listed | self.set_aside).difference(self._parts.names)
        return tuple(sorted(missing.union(self.unplaced)))

    def missing_groups(self) -> list[str]:
        folders = [commits.FOLDER, "parts"] if self._parts.names else [commits.FOLDER]
        sizes = self._store.size_many([groups.join(folder, groups.V3) for folder in folders])
        return [folder for folder, size in zip(folders, sizes, strict=True) if size is None]

    def _missing_chunks(self) -> Iterable[Damage]:
        """Yield the damage to chunks. A repair keeps such a part for its other chunks."""
        for entry in self.rows.unchanged():
            if lacking := self._parts.lacking_objects(entry.name):
                problem = f"{lacking:,} of its objects are missing or cut. It is kept, and "
                problem += "`awkzarr verify` names the rows and columns that cannot be read"
                yield Damage(stored_parts.folder_of(entry.name), problem)

    def report(self) -> RepairReport:
        missing = [
            Damage(groups.join(one, groups.V3), "it is missing") for one in self.missing_groups()
        ]
        found = (*self.log.root_damage, *missing, *self.damage, *self._missing_chunks())
        found += (*self.index_damage.values(), *self._tag_damage)
        unplaced, whole = self.unplaced, self._parts.whole
        readable = [
            one for one in unplaced if one in whole and not self._parts.lacking_objects(one)
        ]
        receipts = [receipt(whole[name].entry, NO_HEADER) for name in readable]
        return RepairReport(
            found=found,
            rows=self.rows.length,
            parts=self.rows.part_count,
            unplaced=tuple(unplaced),
            recoverable=tuple(receipts),
            needs_apply=bool(self.log.root_damage or missing or self.damage or self.index_damage),
            doubts=self.doubts,
        )


def _with_only(state: Manifest, kept: list[StoredPart]) -> Manifest:
    """Return a state that lists only the `kept` parts and their mappings."""
    names = {part.name for part in kept}
    mappings = merged_mappings(
        msgspec.structs.replace(one, parts=tuple(name for name in one.parts if name in names))
        for one in state.mappings
    )
    entries, edits = _rows_and_cells(state, kept)
    return msgspec.structs.replace(state, parts=entries, mappings=mappings, edits=edits, indexes=())


def _rows_and_cells(state: Manifest, kept: list[StoredPart]) -> tuple[tuple[PartEntry, ...], Edits]:
    """Return the kept parts as the `parts` and the `edits` of a dataset.

    A patch of whole rows is listed as a plain part. A patch of cells or of fields must stay a
    patch, as its part does not have the form of the dataset's rows.
    """
    patches = state.cell_patches | state.field_patches
    entries = tuple(part.entry for part in kept if part.name not in patches)
    return entries, Edits(patches=tuple(patches[one.name] for one in kept if one.name in patches))


def _with_parts(
    state: Manifest, form: EncodedForm, kept: list[StoredPart], mappings: tuple[PartMapping, ...]
) -> Contents:
    """Return a state's contents, with another form and only the `kept` parts."""
    entries, edits = _rows_and_cells(state, kept)
    length = sum(entry.rows for entry in entries)
    return Contents(
        form=form,
        length=length,
        record=state.record and length == 1,
        attrs=state.attrs,
        fill_values=state.fill_values,
        parts=entries,
        mappings=mappings,
        edits=edits,
        settings=state.settings,
        indexes=tuple(KeyIndex(one.on) for one in state.indexes if is_key(form.node, one.on)),
    )
