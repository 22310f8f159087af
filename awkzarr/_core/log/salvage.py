"""Reads what is left of a log with missing or damaged records."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, takewhile

from awkzarr._core.errors import CorruptDataError, Damage, FormatVersionError
from awkzarr._core.format.documents import MAX_BYTES
from awkzarr._core.format.manifest import Commit, Manifest
from awkzarr._core.format.names import part_time
from awkzarr._core.log import records, root
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Store

_TOKEN_IN_ROOT = re.compile(rb'token":\s*"([0-9]{1,15})-([0-9a-f]{16})"')


@dataclass
class Log:
    """The root and the records, as far as they can be read."""

    root: Manifest | None = None
    #: By number, from the last checkpoint on. Stubs are left out, as they tell nothing.
    commits: dict[int, Commit] = field(default_factory=dict)
    #: The parts that any record shows to have been in the dataset, before the last checkpoint too.
    committed: set[str] = field(default_factory=set)
    #: The latest horizon of a vacuum or a purge. No earlier part can have been committed since.
    horizon: str = ""
    #: The first number that no record has used.
    end: int = 0
    #: A trace of a commit from that number on: an empty folder, or its token in a damaged root.
    has_trace_at_end: bool = False
    root_damage: list[Damage] = field(default_factory=list)
    record_damage: list[Damage] = field(default_factory=list)

    def set_aside(self) -> set[str]:
        """The parts for which the last repair found no place, and which still have none."""
        return records.unplaced(reversed(self.commits.values()))

    def uncommitted(self, names: Iterable[str]) -> list[str]:
        """Those of some parts that no known commit has, and that a lost commit may have had."""
        known = self.committed | (self.root.part_names() if self.root else set())
        set_aside = self.set_aside()
        return [
            name
            for name in names
            if name not in known and (part_time(name) >= self.horizon or name in set_aside)
        ]


def named_parts(commit: Commit) -> set[str]:
    """The parts that a commit brings in or replaces."""
    return records.added([commit]).union(*(one.old for one in commit.replace))


def _numbers(store: Store, listed: set[int]) -> Iterator[int]:
    """Those that are listed, and any that were committed while the listing ran."""
    for number in sorted(listed):
        yield number
        yield from takewhile(
            lambda n: n not in listed and store.size(records.key_of(n)) is not None,
            count(number + 1),
        )


def _damaged_root_is_ahead(store: Store, log: Log) -> bool:
    """Whether the remains of the root name a commit that comes after the last record."""
    found = _TOKEN_IN_ROOT.findall(store.get(groups.V3, MAX_BYTES) or b"")
    # The damage may have hit the number itself, which the rest of the token then shows.
    known = {(commit.token or "").partition("-")[2].encode() for commit in log.commits.values()}
    return any(int(number) >= log.end and rest not in known for number, rest in found)


def read(store: Store) -> Log:
    """`FormatVersionError` if any of it is of a newer format, and so may not be damaged at all."""
    log, damaged = Log(), dict[int, Damage]()
    try:
        log.root = root.read(store)
    except FormatVersionError:
        raise
    except CorruptDataError as error:
        log.root_damage.append(Damage(error.key, error.problem))
    is_root_damaged, listed = bool(log.root_damage), set(records.listed(store))
    for number, raw in records.fetch(store, _numbers(store, listed)):
        try:
            if raw is not None:
                log.commits[number] = records.parse(store, number, raw)
        except FormatVersionError:
            raise
        except CorruptDataError as error:
            damaged[number] = Damage(error.key, error.problem)
    if log.root and (head := log.commits.get(log.root.head)) and head.token != log.root.token:
        log.root_damage.append(Damage(groups.V3, "it belongs to another log than this one"))
        log.root = None
    elif log.root is None and not log.root_damage:
        log.root_damage.append(Damage(groups.V3, "it is missing, or has no manifest"))
    commits = log.commits
    purges = [commit.purged_by for commit in commits.values() if commit.purged_by is not None]
    log.end = max([*commits, *damaged, *purges, log.root.commit if log.root else -1]) + 1
    log.has_trace_at_end = max(listed, default=-1) >= log.end or (
        is_root_damaged and _damaged_root_is_ahead(store, log)
    )
    log.committed = set().union(*map(named_parts, commits.values()))
    log.horizon = max(
        [log.root.horizon if log.root else "", *(c.horizon for c in commits.values())]
    )
    start = max((n for n, commit in commits.items() if commit.is_checkpoint), default=0)
    log.commits = {n: one for n, one in commits.items() if n >= start and one.purged_by is None}
    for number in [*sorted(n for n in (*commits, *damaged) if n >= start), log.end]:
        if number > start:
            more = f", as are the records up to {number - 1}" if number > start + 1 else ""
            log.record_damage.append(Damage(records.key_of(start), f"it is missing{more}"))
        if number in damaged:
            log.record_damage.append(damaged[number])
        start = number + 1
    return log
