"""What can still be told of a dataset from a log with missing or damaged records."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count, takewhile

from msgspec.structs import replace

from awkzarr._errors import CorruptDataError, Damage, FormatVersionError
from awkzarr._format.encoded import EncodedAttrs, EncodedForm
from awkzarr._format.malformed import Malformed
from awkzarr._format.manifest import NO_EDITS, Commit, Contents, Manifest, apply, parts_digest
from awkzarr._format.names import token_number
from awkzarr._log import records, root
from awkzarr._nodes.leaves import Empty
from awkzarr._stores import groups
from awkzarr._stores.store import Store


@dataclass
class Log:
    """The root and the records, as far as they can be read."""

    root: Manifest | None = None
    #: By number, from the last repair on.
    commits: dict[int, Commit] = field(default_factory=dict)
    #: The parts that any record brings in, before the last repair too.
    committed: set[str] = field(default_factory=set)
    #: The first number that no record has used.
    end: int = 0
    root_damage: list[Damage] = field(default_factory=list)
    record_damage: list[Damage] = field(default_factory=list)


def _numbers(store: Store) -> Iterator[int]:
    """Those that are listed, and any that were committed while the listing ran."""
    listed = set(records.listed(store))
    for number in sorted(listed):
        yield number
        yield from takewhile(
            lambda n: n not in listed and store.size(records.key_of(n)) is not None,
            count(number + 1),
        )


def read(store: Store) -> Log:
    """`FormatVersionError` if any of it is of a newer format, and so may not be damaged at all."""
    log, damaged = Log(), dict[int, Damage]()
    try:
        log.root = root.read(store)
    except FormatVersionError:
        raise
    except CorruptDataError as error:
        log.root_damage.append(Damage(error.key, error.problem))
    for number, raw in records.fetch(store, _numbers(store)):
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
    start = max((n for n, commit in log.commits.items() if commit.repair), default=0)
    log.end = max([*log.commits, *damaged, log.root.commit if log.root else -1]) + 1
    log.committed = records.added(log.commits.values())
    log.commits = {n: commit for n, commit in log.commits.items() if n >= start}
    for number in [*sorted(n for n in (*log.commits, *damaged) if n >= start), log.end]:
        if number > start:
            more = f", as are the records up to {number - 1}" if number > start + 1 else ""
            log.record_damage.append(Damage(records.key_of(start), f"it is missing{more}"))
        if number in damaged:
            log.record_damage.append(damaged[number])
        start = number + 1
    return log


@dataclass
class Salvaged:
    """The result of the commits that could be applied."""

    state: Manifest | None
    #: The last state whose form and mappings no lost commit can have changed.
    sure: Manifest | None
    #: The commits that are whole, and yet could not be applied.
    damage: list[Damage] = field(default_factory=list)


def replay(log: Log, readable: Callable[[str], bool]) -> Salvaged:
    """Apply the records after the root, going on past those that are lost.

    `readable` says whether a part, given by name, is still in the store.
    """
    result = Salvaged(log.root, log.root)
    has_gap, form_is_sure = False, True
    for number, commit in log.commits.items():
        state = result.state
        if state and number <= state.commit:
            continue
        if not commit.follows(state.token if state else None):
            parent = token_number(commit.parent) if commit.parent else -1
            if parent in log.commits or parent <= (state.head if state else -1):
                # Its parent is not lost, so it belongs to a dataset that was removed.
                continue
            has_gap, form_is_sure = True, False
        try:
            result.state = _after_gap(state, commit, readable) if has_gap else apply(state, commit)
            if commit.contents or not has_gap:
                result.state.check()
        except Malformed as error:
            result.damage.append(Damage(records.key_of(number), str(error)))
            result.state, has_gap, form_is_sure = state, True, False
            if state is not None:
                result.state = replace(state, token=commit.token)
            continue
        has_gap = has_gap and not commit.contents
        names = result.state.part_names()
        if commit.contents or (commit.form and names.issuperset(p.name for p in commit.added())):
            form_is_sure = True
        if form_is_sure:
            result.sure = result.state
    return result


def _after_gap(state: Manifest | None, commit: Commit, readable: Callable[[str], bool]) -> Manifest:
    """As `apply`, for a commit that may name parts which a lost commit brought in."""
    state = state or _nothing(commit)
    old = {name for one in commit.replace for name in one.old}
    known = {part.name for part in state.parts}
    if not old <= known:
        # A lost commit may have merged known parts into unknown ones. So the new parts are taken
        # only if no known part stays beside them, or its rows could be there twice.
        if not any(map(readable, known - old)):
            new = tuple(part for one in commit.replace for part in one.new)
            length = sum(part.rows for part in new)
            state = replace(state, parts=new, edits=NO_EDITS, length=length)
        commit = replace(commit, replace=(), edits=commit.edits or None)
    if commit.edits and parts_digest(apply(state, commit).parts) != commit.edited:
        raise Malformed("its deletions and updates are lost, as they count rows of a lost commit")
    return apply(state, commit)


def empty_contents() -> Contents:
    form = EncodedForm.of(Empty())
    return Contents(form=form, length=0, attrs=EncodedAttrs({}), fill_values=[], parts=())


def _nothing(commit: Commit) -> Manifest:
    """Stands for a dataset whose creation is lost."""
    return apply(None, Commit(action="create", token=commit.token, contents=empty_contents()))
