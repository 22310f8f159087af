"""Laying an update's new values over the old rows, which keep the fields that it leaves out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from awkzarr._core.errors import column_name
from awkzarr._core.layout.assembly import assemble, empty, run, take
from awkzarr._core.layout.columns import at
from awkzarr._core.layout.common_form import concatenated
from awkzarr._core.layout.fields import items_of
from awkzarr._core.layout.indexed import Indexed, absent, positions_of, with_nones
from awkzarr._core.layout.leaves import Empty
from awkzarr._core.layout.lists import OffsetList, Regular, lists_of
from awkzarr._core.layout.node import Kind, Node, Path, Piece, Tree
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.traversal import rebuilt
from awkzarr._core.ranges import Array, Ranges, offsets_from

#: A prefix for field names. The dicts of an update need not all have the same keys, so a boolean
#: field "awkzarr.has:x" tells a dict with `x=None` from a dict without "x".
HAS_KEY = "awkzarr.has:"


class Values(NamedTuple):
    """An update's new values for a column, one for each old value."""

    piece: Piece
    #: Whether a value that is no list is repeated for each item, if its field lies inside lists.
    broadcast: bool = False


#: What an update gives for a column: whole values, or a dict with values for some of its fields.
Given: TypeAlias = "Values | Mapping[str, Given]"
#: A function that converts new values to suit a column, given the column's form and path.
Conform = Callable[[Tree, Node, Path], Tree]
#: The positions of some of the updated rows, and a tree with the new values of those rows.
_Group = tuple[Array, Tree]

_REPLACES_NONE = "replaces None"
_OTHER_LENGTHS = "gets lists of other lengths"


def each_values(given: Given) -> Iterator[Values]:
    """Yield every `Values` in an update, at any depth of fields."""
    if isinstance(given, Values):
        yield given
    else:
        for one in given.values():
            yield from each_values(one)


def _changed(given: Given, change: Callable[[Values], Piece]) -> Given:
    if isinstance(given, Values):
        return given._replace(piece=change(given))
    return {name: _changed(one, change) for name, one in given.items()}


def picked(given: Given, ranks: Ranges) -> Given:
    """Return an update for only some of its rows, which `ranks` gives by position."""
    return _changed(given, lambda one: _picked(one.piece, ranks))


def _picked(piece: Piece, ranks: Ranges) -> Piece:
    return piece.into(piece.tree, piece.rows.pick(ranks))


def column_in(given: Given, path: Path) -> tuple[Tree, Path] | None:
    """Return the tree that has a column of a whole update, with the column's path in that tree."""
    if isinstance(given, Values):
        return (given.piece.tree, path) if at(given.piece.tree.node, path) else None
    return column_in(given[path[0]], path[1:]) if path and path[0] in given else None


def without(given: Given, path: Path) -> Given:
    """Return an update without one column, and without the records that have no other field.

    No record on the way may be None. A column stays if it cannot be left out, as a tuple's slot.
    """
    if isinstance(given, Values):
        index, records = run(positions_of(given.piece))
        if not isinstance(records.node, Record) or records.node.is_tuple:
            return given
        pieces = (Values(Piece(child, Ranges.at(index))) for child in records.children)
        given = dict(zip(records.node.names, pieces, strict=True))
    name, found = path[0], dict(given)
    if name in found and path[1:] and (rest := without(found[name], path[1:])):
        return found | {name: rest}
    return {key: one for key, one in found.items() if key not in (name, HAS_KEY + name)}


def needs_old_rows(form: Node, given: Given) -> bool:
    """Whether an update may leave out some field of a column, whose old values are then needed."""
    if isinstance(given, Values):
        return _lacks_fields(form, given.piece.tree.node)
    if not isinstance(form, Record):
        return bool(form.fields())
    return any(
        name not in given or HAS_KEY + name in given or needs_old_rows(one, given[name])
        for name, one in form.fields()
    )


def _lacks_fields(old: Node, new: Node) -> bool:
    """Whether values of the form `new` leave out some field of the form `old`, at any depth.

    Tuples, categories and records with another name replace the old value whole, and so lack
    nothing.
    """
    if old.is_categorical or new.is_categorical:
        return False
    old, new = old.unwrapped, new.unwrapped
    if old.is_union or new.is_union:
        return any(_lacks_fields(a, b) for a in old.members for b in new.members)
    if old.kind is new.kind is Kind.RECORD:
        name = new.parameters.get("__record__")
        if name is not None and name != old.parameters.get("__record__"):
            return False
        given = dict(new.fields())
        return any(
            name not in given or HAS_KEY + name in given or _lacks_fields(one, given[name])
            for name, one in old.fields()
        )
    are_lists = old.kind is new.kind is Kind.LIST
    return are_lists and _lacks_fields(old.regular().content, new.regular().content)


def _without_marks(tree: Tree) -> Tree:
    """Return a tree whose top node has no `HAS_KEY` fields."""
    node = tree.node
    if not isinstance(node, Record):
        return tree
    kept = [i for i, name in enumerate(node.names) if not name.startswith(HAS_KEY)]
    node = node.replace(
        names=tuple(node.names[i] for i in kept), children=tuple(node.children[i] for i in kept)
    )
    return Tree(node, tree.length, (), list(map(tree.child, kept)))


def _members(piece: Piece) -> Iterator[tuple[Array, Piece | None]]:
    """Split a piece by the members of its union, and then into values and None.

    Yields the positions of each group's rows in the piece, with the group's values or None.
    """
    tree, node = piece.tree, piece.tree.node
    if node.is_union:
        tags, index = (piece.rows.take(np.asarray(buffer)) for buffer in tree.buffers)
        for tag, member in enumerate(tree.children):
            places = np.flatnonzero(tags == tag)
            for some, rows in _members(Piece(member, Ranges.at(index[places]))):
                yield places[some], rows
    elif node.is_wrapper and not node.is_categorical:
        index, content = run(positions_of(piece))
        if len(present := np.flatnonzero(index >= 0)):
            yield present, Piece(content, Ranges.at(index[present]))
        if len(present) < len(index):
            yield np.flatnonzero(index < 0), None
    elif piece.rows.count:
        yield np.arange(piece.rows.count), piece


def _is_none(given: Given, count: int) -> Array:
    """Return a boolean for each of `count` rows, true if all the row's new values are None."""
    found = np.ones(count, bool)
    for piece, _ in each_values(given):
        for places, rows in _members(piece):
            if rows is not None:
                found[places] &= run(positions_of(rows))[0] < 0
    return found


def _nones(count: int) -> Tree:
    return run(assemble(Indexed(option=True, children=(Empty(),)), [absent(count).all()]))


def _all_items(given: Given, lengths: Array, path: Path) -> Given:
    """Return an update's values for the items of lists, whose old lengths are `lengths`."""
    if isinstance(given, Values):
        return given._replace(piece=items_of(given.piece, lengths, path, broadcast=given.broadcast))
    return {name: _all_items(one, lengths, (*path, name)) for name, one in given.items()}


def _lists(form: Node, lengths: Array, content: Tree) -> Tree:
    """Return `content` as lists of some lengths, in the column's `form` if that allows them."""
    if isinstance(form, Regular) and (lengths == form.size).all():
        return Tree(form.replace(children=(content.node,)), len(lengths), (), [content])
    node = form if isinstance(form, OffsetList) else OffsetList(parameters=form.parameters)
    lists = node.replace(children=(content.node,)).widened(content.length)
    return Tree(lists, len(lengths), [offsets_from(lengths).astype(lists.dtypes()[0])], [content])


class Overlay(NamedTuple):
    """Makes the updated values of the column at `path`, which has the form `form`."""

    conform: Conform
    form: Node
    path: Path = ()
    #: The path of the column whose old values cannot be kept, and why not. Both go in the error for
    #: a field that has neither an old value nor a new one.
    no_old: tuple[Path, str] = ((), "")
    #: If True, the values make new rows, which lack the fields that are not given.
    is_new: bool = False

    def of(self, old: Piece | None, given: Given, count: int) -> Tree:
        """Return the updated values of `count` rows, whose old values are `old`, if any.

        Raises ValueError if a field has neither an old value nor a new one.
        """
        if isinstance(given, Values):
            new, node = given.piece, given.piece.tree.node
            if not _lacks_fields(self.form, node):
                return self._whole(new)
            if node.is_wrapper or node.is_union:
                return self._joined([self._some(old, *group) for group in _members(new)])
        elif self.form.is_categorical or not self.form.fields():
            return self._whole(self._new_records(given, count).all())
        if not count:
            return empty(self.form)
        if old is None and self.form.is_union:
            new = (
                given.piece if isinstance(given, Values) else self._new_records(given, count).all()
            )
            return self._whole(new)
        if old is not None and (self.form.is_wrapper or self.form.is_union):
            groups = [
                one for where, some in _members(old) for one in self._member(where, some, given)
            ]
            return self._joined(groups)
        inner = self._replace(form=self.form.unwrapped.regular())
        if isinstance(inner.form, Record):
            return inner._records(old, given, count)
        if isinstance(given, Values):
            return inner._new_lists(old, given.piece)
        return inner._inside_lists(old, given)

    def _whole(self, new: Piece) -> Tree:
        """Return new values that keep nothing of the old ones, converted to suit the column."""
        return self.conform(rebuilt(take(new.tree, new.rows), _without_marks), self.form, self.path)

    def _new_records(self, given: Mapping[str, Given], count: int) -> Tree:
        form = Record(names=())
        return self._replace(form=form)._records(None, given, count)

    def _some(self, old: Piece | None, places: Array, new: Piece | None) -> _Group:
        """Return the updated values of the rows at `places`. `new` is None if they become None."""
        if new is None:
            return places, _nones(len(places))
        return places, self.of(old and _picked(old, Ranges.at(places)), Values(new), len(places))

    def _joined(self, groups: Sequence[_Group]) -> Tree:
        """Merge groups of rows into one tree, in the order of the rows' positions.

        In a union, each group goes into the member that suits its form.
        """
        trees = [empty(self.form)] * (self.form.is_union or not groups)
        tree = concatenated(trees + [tree for _, tree in groups], f"in {column_name(self.path)}, ")
        if len(groups) < 2:
            return tree
        return take(tree, Ranges.at(np.argsort(np.concatenate([places for places, _ in groups]))))

    def _member(self, places: Array, old: Piece | None, given: Given) -> Iterator[_Group]:
        """Update the rows at `places`, whose old values are all None or all in one union member."""
        given, count = picked(given, Ranges.at(places)), len(places)
        if old is None:
            yield from self._on_none(places, given)
            return
        member = self._replace(form=old.tree.node)
        if isinstance(given, Values):
            is_partial = _lacks_fields(member.form, given.piece.tree.node)
            yield places, member.of(old, given, count) if is_partial else self._whole(given.piece)
            return
        if self.form.is_union:
            # An expression gives None for a field that this member lacks. Do not add such a field.
            given = {
                name: one
                for name, one in given.items()
                if member.form.named(name) or not _is_none(one, count).all()
            }
        yield places, member.of(old, given, count) if given else take(old.tree, old.rows)

    def _on_none(self, places: Array, given: Given) -> Iterator[_Group]:
        """Update rows whose old value is None. A row stays None if that loses no new value.

        For example, one value for a field of all the items in a list leaves a list that is None as
        it is.
        """
        stays = np.zeros(len(places), bool)
        if not isinstance(given, Values):
            is_list = self.form.kind is Kind.LIST
            kept = (one for one in each_values(given) if not (is_list and one.broadcast))
            stays = _is_none({str(i): one for i, one in enumerate(kept)}, len(places))
        if stays.any():
            yield places[stays], _nones(int(stays.sum()))
        if count := int((~stays).sum()):
            anew = self._replace(no_old=(self.path, _REPLACES_NONE))
            yield places[~stays], anew.of(None, picked(given, Ranges.where(~stays)), count)

    def _incomplete(self) -> ValueError:
        path, why = self.no_old
        return ValueError(f"{column_name(path)} {why}, so it needs all of its fields")

    def _inside_lists(self, old: Piece | None, given: Mapping[str, Given]) -> Tree:
        """Update some fields of the records inside lists. The lists keep their lengths."""
        if old is None and self.is_new:
            return self._zipped(given)
        if old is None:
            raise self._incomplete()
        offsets, items = run(lists_of(old))
        lengths, inside = np.diff(offsets), self._replace(form=self.form.content)
        content = inside.of(items, _all_items(given, lengths, self.path), items.rows.count)
        return _lists(self.form, lengths, content)

    def _zipped(self, given: Mapping[str, Given]) -> Tree:
        """Make new lists of records, from lists of the same lengths for some of their fields."""
        lists = [one.piece for one in each_values(given) if one.piece.tree.node.kind is Kind.LIST]
        if not lists:
            raise ValueError(f"{column_name(self.path)} needs a list for each new row")
        index, content = run(positions_of(lists[0]))
        some = picked(given, Ranges.where(present := index >= 0))
        lengths = np.diff(run(lists_of(Piece(content, Ranges.at(index[present])))).offsets)
        inside, count = self._replace(form=self.form.content), int(lengths.sum())
        items = inside.of(None, _all_items(some, lengths, self.path), count)
        found = with_nones(_lists(self.form, lengths, items).all(), present)
        return take(found.tree, found.rows)

    def _new_lists(self, old: Piece | None, new: Piece) -> Tree:
        """Update whole lists. Items keep their other fields only if the length is the same."""
        offsets, items = run(lists_of(new))
        lengths, inside = np.diff(offsets), self._replace(form=self.form.content)
        same = np.zeros(len(lengths), bool)
        groups = []
        if old is not None:
            same = np.diff(run(lists_of(old)).offsets) == lengths
            before = run(lists_of(_picked(old, Ranges.where(same)))).items
            places = np.flatnonzero(np.repeat(same, lengths))
            some = Values(_picked(items, Ranges.at(places)))
            groups.append((places, inside.of(before, some, len(places))))
            inside = inside._replace(no_old=(self.path, _OTHER_LENGTHS))
        if len(places := np.flatnonzero(np.repeat(~same, lengths))):
            some = Values(_picked(items, Ranges.at(places)))
            groups.append((places, inside.of(None, some, len(places))))
        return self.conform(
            _lists(self.form, lengths, inside._joined(groups)), self.form, self.path
        )

    def _records(self, old: Piece | None, given: Given, count: int) -> Tree:
        """Update records field by field, and add the fields that only the update has."""
        form = self.form
        assert isinstance(form, Record)
        if isinstance(given, Values):
            tree, rows, _ = given.piece
            assert isinstance(tree.node, Record)
            pieces = (Values(Piece(child, rows)) for child in tree.children)
            given = dict(zip(tree.node.names, pieces, strict=True))
        fields = []
        for i, (name, child) in enumerate(form.fields()):
            field = self._replace(form=child, path=(*self.path, name))
            before = old and old.into(old.tree.child(i))
            if not self.is_new or _has_key(given, name, count).any():
                fields.append((name, field._field(before, given, count)))
        known = set(form.names)
        for name in given:
            is_new = not (name in known or name.startswith(HAS_KEY))
            if is_new and _has_key(given, name, count).any():
                field = self._replace(form=Empty(), path=(*self.path, name))
                fields.append((name, field.of(None, given[name], count)))
        node = form.replace(
            names=tuple(name for name, _ in fields),
            children=tuple(tree.node for _, tree in fields),
            is_tuple=form.is_tuple and len(fields) == len(form.names),
        )
        return Tree(node, count, (), [tree for _, tree in fields])

    def _field(self, old: Piece | None, given: Mapping[str, Given], count: int) -> Tree:
        """Update one field of some records. `given` has the new values of all their fields."""
        name = self.path[-1]
        has_key = _has_key(given, name, count)
        if name in given and (self.is_new or has_key.all()):
            return self.of(old, given[name], count)
        if old is None:
            raise self._incomplete()
        if not has_key.any():
            return take(old.tree, old.rows)
        new, kept = np.flatnonzero(has_key), np.flatnonzero(~has_key)
        rows = Ranges.at(new)
        values = self.of(_picked(old, rows), picked(given[name], rows), len(new))
        return self._joined([(kept, take(old.tree, old.rows.pick(Ranges.at(kept)))), (new, values)])


def _has_key(given: Mapping[str, Given], name: str, count: int) -> Array:
    """Return a boolean for each of `count` records, true if the update sets its field `name`."""
    if isinstance(marks := given.get(HAS_KEY + name), Values):
        return marks.piece.rows.take(np.asarray(marks.piece.tree.buffers[0]))
    return np.full(count, name in given)
