"""Reads what is left of a log with missing or damaged commits, and recovers a state from it.

Each commit notes, in `revised`, which version last changed each aspect of the dataset. So the
commit after a gap tells whether the lost commits only appended rows, or changed something that the
earlier commits still show with its old value. That aspect is then *in doubt*, until a later commit
states the whole aspect anew.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations, count, filterfalse, takewhile

from msgspec.structs import replace

from awkzarr._core.errors import CorruptDataError, Damage, FormatVersionError, Malformed
from awkzarr._core.format import documents
from awkzarr._core.format.commit import ASPECTS, Commit, parts_digest
from awkzarr._core.format.documents import MAX_BYTES, new_token, part_time, token_number
from awkzarr._core.format.json_values import EncodedAttrs, EncodedForm
from awkzarr._core.format.manifest import NO_EDITS, Contents, Manifest, PartEntry
from awkzarr._core.layout.leaves import Empty
from awkzarr._core.log import commits, state
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Store

#: Finds a token's number and its random half in a root that no longer parses.
_TOKEN_IN_ROOT = re.compile(rb'token":\s*"([0-9]{1,15})-([0-9a-f]{16})"')


#: For messages: what a lost commit may have done, by the aspect that the commit changed.
_CHANGES = {
    "parts": "replaced the rows or changed fields",
    "edits": "deleted or updated rows",
    "attrs": "changed the attrs",
    "fill_values": "changed fill values",
    "append": "appended rows before later ones",
}
_ROW_ASPECTS = ("parts", "edits", "append")
# To guess which parts a lost commit added, every run among this many of the newest uncommitted
# parts is tried.
_MOST_TRIED = 32

Parts = tuple[PartEntry, ...]


@dataclass
class Log:
    """The root's manifest and the commits, as far as they can be read."""

    root: Manifest | None = None
    #: The commits from the last checkpoint on, by number. Stubs are left out, as they tell nothing.
    commits: dict[int, Commit] = field(default_factory=dict)
    #: The parts that any readable commit names, even a commit before the last checkpoint.
    committed: set[str] = field(default_factory=set)
    #: The latest horizon of a vacuum or a purge. No part with an earlier name was committed since.
    horizon: str = ""
    #: One more than the number of the last commit that is known to have been made.
    end: int = 0
    #: Whether a commit from `end` on has left an empty folder, or its token in a damaged root.
    has_trace_at_end: bool = False
    root_damage: list[Damage] = field(default_factory=list)
    commit_damage: list[Damage] = field(default_factory=list)

    def set_aside(self) -> set[str]:
        """Return the parts for which the last repair found no place, and which still have none."""
        return commits.unplaced(reversed(self.commits.values()))

    def uncommitted(self, names: Iterable[str]) -> list[str]:
        """Return those of the parts that no known commit lists, but a lost commit may have."""
        known = self.committed | (self.root.part_names() if self.root else set())
        set_aside = self.set_aside()
        return [
            name
            for name in names
            if name not in known and (part_time(name) >= self.horizon or name in set_aside)
        ]


def named_parts(commit: Commit) -> set[str]:
    """Return the names of the parts that a commit adds or replaces."""
    return commits.added([commit]).union(*(one.old for one in commit.replace))


def _commit_numbers(store: Store, listed: set[int]) -> Iterator[int]:
    """Yield the listed numbers, and those of any commits that were made while the listing ran."""
    for number in sorted(listed):
        yield number
        yield from takewhile(
            lambda n: n not in listed and store.size(commits.key_of(n)) is not None,
            count(number + 1),
        )


def _damaged_root_is_ahead(store: Store, log: Log) -> bool:
    """Whether the remains of a damaged root name a commit that comes after the log's last."""
    found = _TOKEN_IN_ROOT.findall(store.get(groups.V3, MAX_BYTES) or b"")
    # The damage may have hit a token's number. The token's random half then matches a known commit.
    known = {(commit.token or "").partition("-")[2].encode() for commit in log.commits.values()}
    return any(int(number) >= log.end and rest not in known for number, rest in found)


def read(store: Store) -> Log:
    """Read the root and every commit, and note which of them are missing or damaged.

    It raises `FormatVersionError` if any is of a newer format, and so may not be damaged at all.
    """
    log, damaged = Log(), dict[int, Damage]()
    try:
        log.root = state.read_root(store)
    except FormatVersionError:
        raise
    except CorruptDataError as error:
        log.root_damage.append(Damage(error.key, error.problem))
    is_root_damaged, listed = bool(log.root_damage), set(commits.listed(store))
    for number, commit, damage, raw in commits.fetch(store, _commit_numbers(store, listed)):
        if isinstance(damage, FormatVersionError):
            raise damage
        if commit:
            log.commits[number] = commit
        elif damage and raw is not None:
            damaged[number] = Damage(damage.key, damage.problem)
    if log.root and (head := log.commits.get(log.root.head)) and head.token != log.root.token:
        log.root_damage.append(Damage(groups.V3, "it belongs to another log than this one"))
        log.root = None
    elif log.root is None and not log.root_damage:
        log.root_damage.append(Damage(groups.V3, "it is missing, or has no manifest"))
    found = log.commits
    purges = [commit.purged_by for commit in found.values() if commit.purged_by is not None]
    log.end = max([*found, *damaged, *purges, log.root.commit if log.root else -1]) + 1
    log.has_trace_at_end = max(listed, default=-1) >= log.end or (
        is_root_damaged and _damaged_root_is_ahead(store, log)
    )
    log.committed = set().union(*map(named_parts, found.values()))
    log.horizon = max([log.root.horizon if log.root else "", *(c.horizon for c in found.values())])
    start = max((n for n, commit in found.items() if commit.is_checkpoint), default=0)
    log.commits = {n: one for n, one in found.items() if n >= start and one.purged_by is None}
    for number in [*sorted(n for n in (*found, *damaged) if n >= start), log.end]:
        if number > start:
            more = f", as are the commits up to {number - 1}" if number > start + 1 else ""
            log.commit_damage.append(Damage(commits.key_of(start), f"it is missing{more}"))
        if number in damaged:
            log.commit_damage.append(damaged[number])
        start = number + 1
    return log


class Recovery:
    """The state that results from the commits after the root, going on past lost commits.

    `commits.replay` has no state after a gap until a commit states the whole contents. This class
    instead guesses the state from the later commits and the stored parts, and keeps track of what
    remains in doubt.
    """

    def __init__(self, store: Store, log: Log, whole: Mapping[str, PartEntry]) -> None:
        """`whole` has the stored parts whose documents can be read, by name."""
        self._store, self._log, self._whole = store, log, whole
        self.state = log.root
        #: The last state whose form and mappings no lost commit can have changed.
        self.sure = log.root
        #: The commits that can be read, and yet could not be applied.
        self.damage: list[Damage] = []
        #: When the commit after the last gap was made. A lost commit may have added any older part.
        self.time_after_gap = ""
        #: For each aspect that may be out of date, the commit that may have changed it.
        self._doubts: dict[str, int] = {}
        #: The dataset's parts just before the latest gap. While an earlier gap's appended rows are
        #: still missing, this stays at that earlier gap.
        self._before_gap: Parts = ()
        #: Whether a commit is lost, and no later commit has stated the whole contents.
        self._has_gap = False
        self._form_is_sure = True
        #: Whether the parts of the last gap's commits have been looked for, which is done once.
        self._has_searched = False
        for number, commit in log.commits.items():
            if self.state is None or number > self.state.commit:
                self._take(number, commit)

    @property
    def lost_tagging(self) -> int | None:
        """The number of a lost commit that may have added or removed a tag, if there is one."""
        return self._doubts.get("tags")

    def doubts(self, *, positions_matter: bool) -> list[Damage]:
        """Return the reasons why `state` may show deleted rows or outdated values.

        If lost appends come before later ones, the later rows only get lower numbers. That is a
        reason only with `positions_matter`, as in a grid, where a cell is known by its position.
        """
        if (state := self.state) is None:
            return []
        has_moved = positions_matter and not set(state.parts) <= set(self._before_gap)
        changes: dict[int, list[str]] = {}
        for aspect, change in _CHANGES.items():
            if aspect in self._doubts and (aspect != "append" or has_moved):
                changes.setdefault(self._doubts[aspect], []).append(change)
        found = []
        for number, some in sorted(changes.items()):
            status = "cannot be applied in full" if number in self._log.commits else "is lost"
            problem = f"this commit {status}, and may have {', '.join(some)}"
            found.append(Damage(commits.key_of(number), problem))
        later = range(state.commit + 1, self._log.end)
        if (last := next((n for n in later if n not in self._log.commits), None)) is not None:
            problem = "this commit is lost, and no later one tells what it changed"
            found.append(Damage(commits.key_of(last), problem))
        return found

    def _open_gap(self) -> None:
        if "append" not in self._doubts:
            self._before_gap = self.state.parts if self.state else ()
        self._has_gap, self._form_is_sure, self._has_searched = True, False, False

    def _doubt(self, aspect: str, number: int) -> None:
        self._doubts.setdefault(aspect, number)

    def _settle(self, aspects: Collection[str]) -> None:
        """End the doubts about some aspects, which a commit has stated in full."""
        self._doubts = {key: n for key, n in self._doubts.items() if key not in aspects}

    def _take(self, number: int, commit: Commit) -> None:
        """Apply the next readable commit, whose parent may be lost."""
        state = self.state
        if not commit.follows(state.token if state else None):
            parent = token_number(commit.parent) if commit.parent else -1
            head = state.head if state else -1
            if parent in self._log.commits or parent <= head:
                # The commit's parent is not lost, so the commit belongs to a dataset that was
                # removed.
                return
            self._open_gap()
            # With no state before the gap, no value can be outdated: only rows can be missing.
            for aspect in ASPECTS if state else ["append"]:
                # After a commit without `revised`, the lost parent may have changed every aspect.
                if (changed := commit.revised.get(aspect, parent)) > head:
                    self._doubt(aspect, changed)
            self.time_after_gap = commit.time
        try:
            if commit.contents or not self._has_gap:
                after = commits.state_after(self._store, state, commit)
            else:
                with documents.parsing(self._store.name, commits.key_of(number)):
                    after = self._after_gap(number, commit)
        except CorruptDataError as error:
            self.damage.append(Damage(error.key, error.problem))
            if not self._has_gap:
                self._open_gap()
            self._form_is_sure = False
            for aspect in commit.revises:
                self._doubt(aspect, number)
            self.state = state and replace(state, token=commit.token, commit=number)
            return
        self._settle(commit.revises if commit.contents else commit.revises - {*_ROW_ASPECTS})
        self.state, self._has_gap = after, self._has_gap and not commit.contents
        if commit.contents or (commit.form and after.part_names() >= commits.added([commit])):
            self._form_is_sure = True
        if self._form_is_sure:
            self.sure = after

    def _after_gap(self, number: int, commit: Commit) -> Manifest:
        """Return the state after a commit that may name parts which a lost commit added."""
        state = self.state or nothing()
        new = tuple(part for one in commit.replace for part in one.new)
        if commit.form and commit.replace:
            # A change of fields lists a successor for every part, and all the edits.
            self._settle(_ROW_ASPECTS)
            return replace(commit, replace=()).apply(_with_parts(state, new))
        if commit.replace:
            return self._compacted(state, new, number, commit)
        if commit.edits:

            def is_counted(parts: Parts) -> bool:
                return parts_digest(parts + commit.append) == commit.edited

            counted = (one for one in self._guesses(state) if is_counted(one))
            if (parts := next(counted, None)) is None:
                raise Malformed(
                    "its deletions and updates are lost, as they count rows of a lost commit"
                )
            self._settle(_ROW_ASPECTS)
            state = replace(state, parts=parts)
        return commit.apply(state)

    def _guesses(self, state: Manifest) -> Iterator[Parts]:
        """Yield guesses at the dataset's parts, for the caller to test against `Commit.edited`."""
        yield state.parts
        if self._has_searched:
            return
        self._has_searched = True
        names = self._log.uncommitted(sorted(filterfalse(documents.is_of_index, self._whole)))
        names = names[-_MOST_TRIED:]
        strays, at = tuple(self._whole[name] for name in names), len(self._before_gap)
        for start, stop in combinations(range(len(strays) + 1), 2):
            yield state.parts[:at] + strays[start:stop] + state.parts[at:]
            yield strays[start:stop] + state.parts[at:]
            yield strays[start:stop]

    def _compacted(self, state: Manifest, new: Parts, number: int, commit: Commit) -> Manifest:
        """Return the state after a compaction, which may replace parts that a lost commit added."""
        old = {name for one in commit.replace for name in one.old}
        known, folds_edits = {part.name for part in state.parts}, commit.edits is not None
        if old <= known:
            after = commit.apply(state)
        elif any(name in self._whole for name in known - old):
            # A lost commit may have merged known parts into unknown ones. So the new parts are
            # taken only if no known part stays beside them, or its rows could be there twice.
            return replace(commit, replace=(), edits=None).apply(state)
        else:
            if state.edits and not folds_edits:
                # The edits may have been made while this compaction ran, and still apply after it.
                self._doubt("edits", number)
            # Parts that this compaction left alone may be missing before the new ones.
            self._doubt("append", number)
            after = replace(commit, replace=()).apply(_with_parts(state, new))
        if folds_edits and parts_digest(after.parts) == commit.edited:
            self._settle(_ROW_ASPECTS)
        elif after.parts == new:
            self._settle(["parts", "edits"] if folds_edits else ["parts"])
        return after


def _with_parts(state: Manifest, parts: Parts) -> Manifest:
    return replace(state, parts=parts, edits=NO_EDITS, length=sum(part.rows for part in parts))


def nothing() -> Manifest:
    """Return an empty state, which stands in for a dataset whose first commit is lost."""
    form = EncodedForm.of(Empty())
    contents = Contents(form=form, length=0, attrs=EncodedAttrs({}), fill_values=[], parts=())
    return Commit(action="create", token=new_token(0), contents=contents).apply(None)
