"""Upgrades the documents of format 1, which releases 1.0 and 1.1 wrote, as they are parsed.

The code above this module sees only today's structures. An upgrade comes after the check of a
document's checksum, and changes no stored byte. The first change to an old dataset stores the
upgraded manifest, and a replay of the log must arrive at that same manifest. So the results of
these functions must never change.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw
from msgspec.structs import asdict, replace

from awkzarr._core.errors import CorruptDataError, Malformed
from awkzarr._core.format import column_attrs, documents
from awkzarr._core.format.commit import Commit
from awkzarr._core.format.documents import parse_text
from awkzarr._core.format.json_values import EncodedForm
from awkzarr._core.format.manifest import NO_SETTINGS, Count, Manifest, StoredSettings
from awkzarr._core.format.part import is_long_double
from awkzarr._core.format.part_document import (
    PartDocument,
    Place,
    SealedPart,
    TableDocument,
)
from awkzarr._core.layout import assembly, logical
from awkzarr._core.layout.categories import is_ordered, members_of, numbered, with_members
from awkzarr._core.layout.indexed import ABSENT
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.logical import Geometry, Quantity
from awkzarr._core.layout.node import (
    PLAIN,
    FormMapping,
    Kind,
    Node,
    Path,
    Plan,
    Tree,
    comparable,
    together,
)
from awkzarr._core.layout.node_statistics import (
    Blocks,
    Summary,
    with_rounded_range,
    with_unknown_range,
)
from awkzarr._core.layout.parameters import WIDTH, with_geometry, with_type
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.traversal import rebuilt, rebuilt_at, walk
from awkzarr._core.layout.union_mapping import Match, match, of_children, of_members
from awkzarr._core.ranges import Ints, Ranges
from awkzarr._core.threads import cached_property

_BUNDLED = StoredSettings(bundle=True)
# anndata marks a slice of an array with this parameter and this list class.
_VIEW_ARGUMENTS, _VIEW_CLASS = "_view_args", "AwkwardArrayView"
_TIMES = (Kind.DATETIME, Kind.TIMEDELTA)

#: The field names that lead to a node, with None for each list.
_Place = tuple[str | None, ...]


def decode_manifest(attribute: Any, store: str, key: str) -> Manifest:
    """Return the manifest in a root group's attribute, upgraded if it is of format 1."""
    state = documents.decode(attribute, Manifest, store, key)
    if attribute["version"][0] != 1:
        return state
    # Empty ranges spare the first change from fetching the document of every old part.
    ranges = {part.checksum: "" for part in state.value_parts}
    return _upgraded(state.with_ranges(ranges), is_new_form=True)


def decode_commit(attribute: Any, store: str, key: str) -> Commit:
    """Return the commit in a group's attribute. A commit of format 1 gives an upgraded manifest."""
    commit = documents.decode(attribute, Commit, store, key)
    return _OldCommit(**asdict(commit)) if attribute["version"][0] == 1 else commit


class AnySealedPart(SealedPart, frozen=True, kw_only=True, tag="part"):
    """The stored keys of a part document of either format."""

    #: In format 1, a bundled part has its form and its nodes here, compressed.
    packed: bytes | None = None


def part_document(sealed: AnySealedPart, size: int) -> PartDocument:
    """Return a part's document, given the length of its text. One of format 1 is upgraded."""
    return (_OldPartDocument if sealed.version[0] == 1 else TableDocument)(sealed, size)


class _OldCommit(Commit, frozen=True, kw_only=True):
    """A commit of format 1, which upgrades the manifest that it makes."""

    def apply(self, state: Manifest | None) -> Manifest:
        # A form and the attrs that complete it may come in different commits.
        is_new_form = any(one is not None for one in (self.contents, self.form, self.attrs))
        return _upgraded(super().apply(state), is_new_form=is_new_form)


class _OldNode(msgspec.Struct, frozen=True, gc=False):
    """A node in a part document of format 1, where the nodes are nested as the form's are."""

    length: Count
    #: For each buffer, by a role such as "offsets", the number of its array in the document.
    buffers: dict[str, Count] = {}
    #: For each buffer that lies in a bundle, the position of its first item and its length.
    places: dict[str, tuple[Count, Count]] = {}
    summary: Summary | None = None
    #: Each child as JSON text.
    children: tuple[Raw, ...] = ()
    digest: str | None = None
    blocks: Blocks | None = None


class _OldShape(msgspec.Struct, frozen=True):
    form: Raw
    nodes: _OldNode


def _parsed(node: _OldNode | Raw) -> _OldNode:
    return node if isinstance(node, _OldNode) else parse_text(node, _OldNode)


class _OldPartDocument(PartDocument):
    """A part document of format 1, which upgrades each piece on first use.

    A node's key is the node itself, or its text. If the manifest lists no mapping for the part, one
    is inferred.
    """

    def __init__(self, sealed: AnySealedPart, size: int) -> None:
        super().__init__(sealed)
        if sealed.packed is None:
            shape = _OldShape(sealed.form, _parsed(sealed.nodes))
        else:
            shape = parse_text(
                text := documents.unpacked(sealed.packed, "form and nodes"), _OldShape
            )
            size += len(text)
        self.top, self.rows, self.nbytes = shape.nodes, shape.nodes.length, 6 * size
        self.form_key = self._form_text = bytes(shape.form)

    @cached_property
    def form(self) -> EncodedForm:
        return _without_view_state(EncodedForm(parse_text(self._form_text, object)))

    def has_form(self, form: EncodedForm) -> bool:
        return self._form_text == _as_stored(form).text

    def node(self, key: _OldNode | Raw, form: Node) -> tuple[int, list[Place], Sequence[Raw]]:
        node, places = _parsed(key), []
        if len(node.children) != len(form.children):
            raise Malformed("its nodes do not match its form")
        for role in form.roles:
            if (number := node.buffers.get(role)) is None:
                raise Malformed("one of its nodes has no array")
            places.append((number, *(node.places.get(role) or (0, self.array(number).length))))
        return node.length, places, node.children

    def summary(self, key: _OldNode | Raw, form: Node) -> Summary | None:
        summary = (node := _parsed(key)).summary
        if not (summary and summary.nan is None and isinstance(form, Leaf)):
            return summary
        # Release 1.0 did not count NaN. It took the range of floats before any lossy filter had
        # changed them, and rounded the range of long doubles.
        if form.dtype.kind != "f":
            return summary
        if self.array(node.buffers["data"]).may_be_lossy:
            return with_unknown_range(summary)
        return with_rounded_range(summary) if is_long_double(form.dtype) else summary

    def blocks(self, key: _OldNode | Raw) -> Blocks | None:
        return _parsed(key).blocks

    def digest(self, key: _OldNode | Raw) -> str | None:
        return _parsed(key).digest

    def extent(self) -> int:
        nodes = walk(_parsed(self.top), lambda node: list(map(_parsed, node.children)))
        return max(node.length for node in nodes)

    def unlisted_mapping(self, dataset: EncodedForm, node: Node) -> FormMapping | None:
        has_union = b'"class":"UnionArray"' in dataset.text
        return _infer(dataset.node, node) if has_union else PLAIN


class _UpgradedForm(EncodedForm):
    """A dataset's form after its upgrade, which remembers the form that format 1 stored."""

    def __init__(self, upgraded: EncodedForm, stored: EncodedForm) -> None:
        super().__init__(upgraded.data)
        self.stored = stored


def _as_stored(form: EncodedForm) -> EncodedForm:
    return form.stored if isinstance(form, _UpgradedForm) else form


def _upgraded(state: Manifest, *, is_new_form: bool) -> Manifest:
    """Return a manifest of format 1 with the settings and the form that format 2 would store.

    Both are worked out afresh from what format 1 stored, so that the root group and a replay of
    the log agree. Without `is_new_form`, the form is upgraded already.
    """
    # Format 1 stored no settings: an append was bundled if the last part was.
    is_bundled = state.parts and state.parts[-1].name.endswith(documents.BUNDLED)
    state = replace(state, settings=_BUNDLED if is_bundled else NO_SETTINGS)
    if not is_new_form:
        return state
    form = _without_view_state(stored := _as_stored(state.form))
    # Most datasets have no such attrs, and a replay of their log then parses no form.
    if any(_stated_types(attrs := state.attrs.decoded())):
        form = EncodedForm.of(with_types_from_attrs(form.node, attrs))
    return replace(state, form=_UpgradedForm(form, stored))


def netcdf_advice(state: Manifest) -> str | None:
    """Return advice for a failed append of a NetCDF file, or None unless the format is 1."""
    if not isinstance(state.form, _UpgradedForm):
        return None
    return (
        "The dataset is from release 1.1, which read NetCDF in another way. If the files are "
        "alike, convert them all again, with --overwrite."
    )


def _without_view_state(form: EncodedForm) -> EncodedForm:
    """Return a form without anndata's marks, which release 1.0 stored and which block appends."""

    def unmarked(node: Node) -> Node:
        if _VIEW_ARGUMENTS not in node.parameters:
            return node
        kept = {key: value for key, value in node.parameters.items() if key != _VIEW_ARGUMENTS}
        if kept.get("__list__") == _VIEW_CLASS:
            del kept["__list__"]
        return node.replace(parameters=kept)

    is_marked = _VIEW_ARGUMENTS.encode() in form.text
    return EncodedForm.of(rebuilt(form.node, unmarked)) if is_marked else form


def with_types_from_attrs(node: Node, attrs: Mapping[str, Any]) -> Node:
    """Return a dataset's form with the logical types that release 1.1 kept only in the attrs.

    The attrs held a quantity's calendar, packing, missing values and flags, the CRS of GeoJSON, and
    the edges and the epoch of GeoParquet. If they add nothing, the result is `node` itself.
    """
    for path, change in _stated_types(attrs):
        node = _changed_at(node, path, change)
    return node


def _stated_types(attrs: Mapping[str, Any]) -> Iterator[tuple[Path, Callable[[Node], Node]]]:
    """Yield each column that the attrs give a type, with a function that adds the type."""
    # The user can set any attr, so each may be missing or malformed.
    with suppress(LookupError, TypeError, AttributeError):
        for variable in attrs[column_attrs.VARIABLES]["variables"].values():
            kind = Quantity.of_attributes(variable["attrs"])
            if kind and kind != Quantity(kind.units) and variable.get("path"):
                yield tuple(map(str, variable["path"])), partial(_with_quantity, described=kind)
    with suppress(LookupError, TypeError):
        for name, shapes in Geometry.of_geoparquet(attrs["awkzarr.metadata"]["geo"]).items():
            yield (name,), partial(with_geometry, described=shapes)
    if column_attrs.is_feature_collection(attrs):
        yield ("geometry",), partial(with_geometry, described=Geometry.of_geojson(attrs))


def _with_quantity(node: Node, described: Quantity) -> Node:
    own = Quantity.of(logical.parameters_of(node)) or Quantity()
    # Release 1.1 stored the units in the form too. If those differ, the attrs describe another
    # column.
    return with_type(node, described) if own == Quantity(described.units) else node


def with_orders_from_parts(
    form: EncodedForm, load_parts: Callable[[], Sequence[Tree]], fetch: assembly.Fetch
) -> Node:
    """Return a dataset's form with the members of every ordered categorical.

    Release 1.1 kept an order only as the order of each part's categories, so this upgrade reads
    stored values, and cannot be made as the manifest is parsed. The next append, update or change
    of fields stores its result. If no order lacks its members, the result is `form.node` itself.
    """
    if b'"ordered"' in form.text and _lacks_members(form.node):
        # Damage to one part must not stop the dataset from opening. Reads that meet it report it.
        with suppress(CorruptDataError):
            return assembly.run(_with_members(match(form.node, load_parts())), fetch)
    return form.node


def _lacks_members(node: Node) -> bool:
    return any(is_ordered(one) and members_of(one) is None for one in walk(node))


def _with_members(found: Match) -> Plan[Node]:
    node = found.node
    if not _lacks_members(node):
        return node
    if not is_ordered(node):
        return node.replace(
            children=tuple((yield from together(map(_with_members, found.children()))))
        )
    categories = {tree.digest or id(tree): tree for tree in found.children()[0].trees}
    loading = (assembly.assemble(node.content, [tree.all()]) for tree in categories.values())
    values, places = numbered(node.content, (yield from together(loading)))
    return with_members(node, assembly.take(values, Ranges.at(_merged_order(places))))


def _merged_order(waiting: list[Ints]) -> Ints:
    """Merge the parts' orders. Where they leave a choice or disagree, earlier parts go first."""
    order = np.empty(0, np.int64)
    while waiting:
        left = []
        for one in waiting:
            try:
                order = logical.Ordered.merged(order, one)
            except logical.Incompatible:
                left.append(one)
        if len(left) == len(waiting):
            first = left.pop(0)
            order = np.append(order, first[~np.isin(first, order)])
        waiting = left
    return order


def _infer(target: Node, source: Node) -> FormMapping | None:
    """Return the mapping from a part's form to its dataset's, or None if the part does not fit.

    Release 1.0 stored no mappings, and worked them out on every read by these rules.
    """
    if source.has_no_rows:
        return PLAIN
    if source.is_transparent and not target.is_transparent:
        source = source.content
    if target.is_union:
        return _infer_members(target, source)
    if source.is_union or not target.admits(source):
        return None
    if not target.children:
        return PLAIN
    if target.is_wrapper:
        inner = _infer(target.content, source.unwrapped)
        return of_children({0: inner}) if inner and target.is_categorical else inner
    source, children = source.regular(), {}
    places: Sequence[int | None] = [0]
    if isinstance(target, Record):
        if not isinstance(source, Record):
            return None
        places = target.places(source)
    for child, place in zip(target.children, places, strict=True):
        if (inner := _infer(child, ABSENT if place is None else source.children[place])) is None:
            return None
        if place is not None:
            children[place] = inner
    return of_children(children)


def _infer_members(target: Node, source: Node) -> FormMapping | None:
    """Send each member of `source` to the member of the union `target` that changes it least.

    A tie goes to the member in the same position, and then to the first.
    """
    chosen = []
    for place, member in enumerate(source.members):
        candidates = [
            (cost, not source.is_union or tag != place, tag, inner)
            for tag, one in enumerate(target.children)
            if (one.same_kind(member) or member.kind is Kind.UNKNOWN)
            and (inner := _infer(one, member)) is not None
            and (cost := _cost(one, member)) is not None
        ]
        if not candidates:
            return None
        chosen.append(min(candidates)[2:])
    return of_members(source, chosen)


def _cost(member: Node, source: Node) -> tuple[int, int] | None:
    """Count the fields that a union's member adds to some values, and the dtypes that it changes.

    The result is None if the parameters or the units of time of the two forms differ.
    """
    added = changed = 0
    known = dict(_places(source))
    for place, node in _places(member):
        if (other := known.get(place)) is None:
            added += place[-1] is not None
        elif not {node.kind, other.kind} & {Kind.UNKNOWN, Kind.UNION}:
            if _value_parameters(node) != _value_parameters(other):
                return None
            if node.kind in _TIMES and node.unwrapped.dtypes() != other.unwrapped.dtypes():
                return None
            if node.kind is Kind.NUMBER:
                changed += node.unwrapped.dtypes() != other.unwrapped.dtypes()
    return added, changed


def _places(node: Node, place: _Place = ()) -> Iterator[tuple[_Place, Node]]:
    """Yield each node with its place. Options and indexes are skipped, and unions not entered."""
    yield place, node
    inner = node.unwrapped.regular()
    if not inner.is_union:
        for label, child in zip(inner.labels, inner.children, strict=True):
            yield from _places(child, (*place, label))


def _changed_at(form: Node, path: Path, change: Callable[[Node], Node]) -> Node:
    """Return a form with one column changed, or `form` itself if that column is absent or stays."""
    node, route = form, list[int]()
    for name in path:
        while node.is_wrapper or (node.kind is Kind.LIST and node.children):
            node = node.content
            route.append(0)
        if name not in node.labels:
            return form
        route.append(node.labels.index(name))
        node = node.children[route[-1]]
    return rebuilt_at(form, tuple(route), change)


def _value_parameters(node: Node) -> dict[str, Any]:
    """Return the merged parameters of a node and of its option, made comparable with `==`."""
    found = node.content.parameters | node.parameters if node.is_wrapper else node.parameters
    return comparable(found | {WIDTH: True} if WIDTH in found else found)  # type: ignore[no-any-return]
