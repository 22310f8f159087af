"""Reading a ROOT file's TTree or RNTuple, and writing an RNTuple, through uproot."""

import array
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import awkward as ak
import numpy as np

from awkzarr._convert import FileError, ReadError
from awkzarr._convert.flags import flag
from awkzarr._convert.input_file import BATCH_BYTES, InputFile, Leftover, named
from awkzarr._convert.output_file import (
    OutputFile,
    check_same_type,
    code_in,
    new_file,
    normalized,
    refusal,
)
from awkzarr._core.errors import column_name, listed, printable, quoted, require
from awkzarr._core.layout import assembly, forms
from awkzarr._core.layout.node import Path as ColumnPath
from awkzarr._core.layout.parameters import DOC
from awkzarr._core.layout.traversal import map_children, walk_paths

if TYPE_CHECKING:
    import uproot

    _RootTree: TypeAlias = uproot.TTree | uproot.behaviors.RNTuple.RNTuple
    _RootBranch: TypeAlias = uproot.TBranch | uproot.models.RNTuple.RField

# The classes of ROOT objects that hold rows.
_CLASSES = {"TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple"}
# Batches are large because uproot has a cost for each call, and is called for each branch.
_BATCH_BYTES = 4 * BATCH_BYTES
#: ROOT's `TObject::kIsReferenced`.
_IS_REFERENCED = 1 << 4
# ROOT allows none of these characters in a field's name, and
# a field such as ":_0" stands for a base class.
_INVALID_NAME = re.compile(r"[./\\ \x00-\x1f\x7f]|\A(:_[0-9]+)?\Z")
_CODECS = {"auto": ("ZSTD", 3), "fast": ("LZ4", 1), "small": ("ZSTD", 12), None: ("ZLIB", 0)}


class RootInput(InputFile):
    """The tree named `tree` in a ROOT file, or else the file's only tree."""

    def __init__(self, path: Path, tree: str | None = None) -> None:
        super().__init__(path)
        try:
            self._survey(tree, whole=True)
        except ReadError:
            # A tree's friends and UserInfo can be of classes that uproot cannot read, and the
            # branches do not need them.
            self._survey(tree, whole=False)
        self.as_leftover = Leftover("Trees", self._tree)
        self.node = forms.from_form(self._read_form())

    def _survey(self, tree: str | None, *, whole: bool) -> None:
        """Choose the tree, count its rows and list the leftovers. `whole` is as in `_open`."""
        with self._open(whole=whole) as file:
            self._tree = self._choose(file, tree)
            self.length = int(file[self._tree].num_entries)
            self.leftovers = _other_objects(file, self._tree) | _tree_leftovers(file[self._tree])

    def _read_form(self) -> ak.forms.Form:
        found = {}
        with self._open() as file:
            for name, branch in _branches(file[self._tree]).items():
                try:
                    # Read one entry: for no entries, uproot adds a class's bookkeeping fields.
                    found[name] = self._read(name, branch, 0, 1).form
                except ReadError as error:
                    # An unreadable branch is an error only if it is chosen.
                    found[name] = ak.forms.EmptyForm()
                    self.unreadable[name] = error.reason
        return ak.forms.RecordForm(list(found.values()), list(found))

    def counters(self) -> dict[str, str]:
        with self._open() as file:
            tree = file[self._tree]
            branches = {} if _is_rntuple(tree) else _branches(tree)
            counted = {name: branch.count_branch for name, branch in branches.items()}
            # Key by the counter branch's `id`, as two branches can have the same name.
            return {name: str(id(one)) for name, one in counted.items() if one is not None}

    def batches(self, columns: Sequence[ColumnPath] | None = None) -> Iterator[ak.Array]:
        with self._open() as file:
            tree = file[self._tree]
            branches = _branches(tree)
            if columns is not None:
                branches = {name: branches[name] for name in self.form_of(columns).fields}
            for name, branch in branches.items():
                if name.count("#") > branch.name.count("#"):
                    self.renamed.add(name)
                if not _is_rntuple(tree) and branch.num_entries > self.length:
                    self.leftovers.add(Leftover("Branches' entries past the tree's end", name))
            for start, stop in pairwise(_boundaries(tree, list(branches.values()))):
                # Read branch by branch: `tree.arrays` omits the branches that it cannot interpret.
                contents = [self._read(*one, start, stop) for one in branches.items()]
                yield ak.Array(ak.contents.RecordArray(contents, list(branches), stop - start))

    def find_unreadable(self, names: Collection[str]) -> dict[str, str]:
        """As in the base class, but open the file once, since that is slow with many branches."""
        found = {}
        with self._open() as file:
            tree = file[self._tree]
            branches = _branches(tree)
            for name in names:
                try:
                    for start, stop in pairwise(_boundaries(tree, [branches[name]])):
                        self._read(name, branches[name], start, stop)
                except ReadError as error:
                    found[name] = error.reason
        return found

    def _read(self, name: str, branch: "_RootBranch", start: int, stop: int) -> ak.contents.Content:
        with self.reading(f"the branch {quoted(name)} (choose columns that leave it out)"):
            if _holds_status_bits(branch):
                layout = _status_bits(branch, start, stop)
            else:
                layout = branch.array(entry_start=start, entry_stop=stop).layout
            if layout.length < min(stop, self.length) - start:
                raise ValueError("it has fewer entries than its tree")
        return _with_title(layout, branch)

    def _choose(self, file: "uproot.ReadOnlyDirectory", asked: str | None) -> str:
        """Return the name of the tree that was asked for, or of the only tree."""
        trees: list[str] = sorted(
            name for name, kind in file.classnames(cycle=False).items() if kind in _CLASSES
        )
        if asked is None and len(trees) == 1:
            return trees[0]
        if asked is not None and asked.strip("/") in trees:
            return asked.strip("/")
        if not trees:
            raise FileError(f"{self.name}: it holds no TTree or RNTuple.")
        problem = "it holds several trees" if asked is None else f"no tree {quoted(asked)}"
        choices = ", ".join(map(quoted, trees))
        raise FileError(f"{self.name}: {problem}. Choose one with {flag('--path')}: {choices}.")

    @contextmanager
    def _open(self, *, whole: bool = False) -> Iterator["uproot.ReadOnlyDirectory"]:
        """Open the file. With `whole`, uproot also reads the friends and UserInfo of a TTree."""
        uproot = require("uproot", "convert", "Reading ROOT files")
        # Pass an open file: in a file's name, uproot takes a colon for the start of a tree's name.
        with (
            self.path.open("rb") as data,
            self.reading("it as a ROOT file"),
            uproot.open(data, array_cache=None, minimal_ttree_metadata=not whole) as file,
        ):
            yield file


def _other_objects(file: "uproot.ReadOnlyDirectory", tree: str) -> set[Leftover]:
    """Return all that a file holds but for the latest cycle of one tree."""
    found, cycles = set(), []
    for key, kind in file.classnames().items():
        name, _, cycle = key.rpartition(";")
        if name == tree:
            cycles.append(int(cycle))
        elif kind in _CLASSES:
            found.add(Leftover("Trees", name))
        elif not kind.startswith("TDirectory"):
            is_histogram = kind.startswith(("TH1", "TH2", "TH3", "THn", "TProfile"))
            found.add(Leftover("Histograms" if is_histogram else "Other objects", name))
    return found | named("Earlier cycles", (f"{tree};{cycle}" for cycle in sorted(cycles)[:-1]))


def _tree_leftovers(tree: "_RootTree") -> set[Leftover]:
    """Return what a tree holds beside its branches, such as its title and aliases."""
    title = tree.description if _is_rntuple(tree) else tree.title
    found = named("Titles of trees", {title or ""} - {"", tree.name})
    if _is_rntuple(tree):
        return found
    found |= named("Aliases", tree.aliases)
    for member, kind in (("fFriends", "Friend trees"), ("fUserInfo", "UserInfo objects")):
        for item in tree.member(member, none_if_missing=True) or ():
            found.add(Leftover(kind, item.member("fName", none_if_missing=True)))
    return found


def _with_title(layout: ak.contents.Content, branch: "_RootBranch") -> ak.contents.Content:
    """Return a branch's values with its title as the parameter `__doc__`, if it has a title."""
    # An RNTuple's field has a `description` in place of a title, as do the fields inside it.
    if is_field := hasattr(branch, "description"):
        layout = _with_inner_titles(layout, {field.name: field for field in branch.fields})
    title = (branch.description if is_field else branch.title) or ""
    # A branch's default title is its name, perhaps with its type: "pt[n]/F".
    untitled = re.escape(branch.name) + r"(\[[^]]*\])*(/\w)?|"
    return layout if re.fullmatch(untitled, title) else layout.with_parameter(DOC, title)


def _with_inner_titles(
    layout: ak.contents.Content, fields: dict[str, "_RootBranch"]
) -> ak.contents.Content:
    """Give the fields inside an RNTuple's field their titles. `fields` has them by name.

    uproot lists the fields of a collection's records as fields of the collection itself.
    """
    if not fields or layout.is_numpy or layout.is_unknown:
        return layout
    if not layout.is_record:
        return map_children(layout, lambda child: _with_inner_titles(child, fields))
    contents = [
        _with_title(content, fields[name]) if name in fields else content
        for name, content in zip(layout.fields, layout.contents, strict=True)
    ]
    return layout.copy(contents=contents)


def _is_rntuple(tree: "_RootTree") -> bool:
    return hasattr(tree, "cluster_summaries")


def _holds_status_bits(branch: "_RootBranch") -> bool:
    """Whether a branch is the member `fBits` of a list of TObjects, as in Delphes' trees."""
    uproot = require("uproot", "convert", "Reading ROOT files")
    is_named = isinstance(branch, uproot.TBranch) and branch.name.endswith(".fBits")
    return is_named and branch.interpretation == uproot.AsJagged(uproot.AsDtype(">u4"))


def _status_bits(branch: "uproot.TBranch", start: int, stop: int) -> ak.contents.Content:
    """Read a branch of `fBits`, which uproot gets wrong.

    ROOT puts two more bytes after the bits of an object that another object refers to. uproot does
    not expect those bytes: it raises, or gives wrong values if the sizes happen to divide.
    """
    uproot = require("uproot", "convert", "Reading ROOT files")
    halves = uproot.AsJagged(uproot.AsDtype(">u2"))
    lists = ak.to_packed(branch.array(halves, entry_start=start, entry_stop=stop)).layout
    words = lists.content.data.astype(np.uint32)
    steps = np.where(words[1:] & _IS_REFERENCED, 3, 2).astype(np.uint8).tobytes()
    firsts, at = array.array("q"), 0
    while at < len(words):
        firsts.append(at)
        at += steps[at]
    starts = np.frombuffer(firsts, np.int64)
    bits = ak.contents.NumpyArray(words[starts] << 16 | words[starts + 1])
    return ak.contents.ListOffsetArray(
        ak.index.Index64(starts.searchsorted(lists.offsets.data)), bits
    )


def _branches(tree: "_RootTree") -> dict[str, "_RootBranch"]:
    """Return the branches that hold data, by name, or by path where two share a name.

    Of branches that share their path too, the second gets "#2" after it, and so on.
    """
    if _is_rntuple(tree):
        return {field.name: field for field in tree.fields}
    leaves = [(path, branch) for path, branch in tree.iteritems() if not branch.branches]
    uses = Counter(name for _, name in {(path, branch.name) for path, branch in leaves})
    found, seen = {}, Counter[str]()
    for path, branch in leaves:
        name = branch.name if uses[branch.name] == 1 else path
        seen[name] += 1
        found[name if seen[name] == 1 else f"{name}#{seen[name]}"] = branch
    return found


def _boundaries(tree: "_RootTree", branches: list["_RootBranch"]) -> list[int]:
    """Return the entry numbers at which to cut batches, with 0 and the tree's length."""
    length = int(tree.num_entries)
    if _is_rntuple(tree):
        # uproot decodes whole clusters, however few of their entries are asked for.
        starts = [int(cluster.num_first_entry) for cluster in tree.cluster_summaries]
    else:
        # Some writers store the sizes as floats.
        size = int(sum(branch.uncompressed_bytes for branch in branches))
        starts = list(range(0, length, max(1, length * _BATCH_BYTES // max(size, 1))))
    return [*(starts or [0]), length]


def write_root(batches: Iterable[ak.Array], output: OutputFile) -> None:
    """Write batches of one type as an RNTuple, a cluster each. A TTree holds no nested data."""
    path, tree = output.path, output.group or "Events"
    uproot, name = require("uproot", "convert", "Writing ROOT files"), printable(str(path))
    codec, level = _CODECS[output.compression]
    with (
        new_file(output) as data,
        uproot.recreate(data, compression=getattr(uproot, codec)(level)) as file,
    ):
        writer = first_form = None
        for batch in batches:
            layout = normalized(batch.layout)
            if not layout.is_record or layout.is_tuple:
                raise FileError(
                    f"{name}: a ROOT file needs rows that are records, with none missing."
                )
            for inner, place, _ in walk_paths(layout):
                if problem := _problem(inner):
                    raise refusal(path, "ROOT", problem, place)
                if inner.is_record and not inner.is_tuple:
                    _check_names(inner.fields, place, name)
            if writer is None:
                writer, first_form = file.mkrntuple(tree, layout.form), layout.form
                first = forms.from_form(layout.form)
            else:
                check_same_type(first_form, layout.form, path, "ROOT")
            if layout.length:
                # uproot needs exactly the first batch's form again, with its descriptions.
                rows = assembly.run(assembly.assemble(first, [forms.split(layout).all()]))
                writer.extend(ak.Array(assembly.build(rows)))


def _check_names(fields: list[str], place: tuple[str, ...], file: str) -> None:
    """Raise if ROOT cannot give back the field names of the record at `place`."""
    advice = "Rename the field in a Zarr dataset first, with awkzarr.rename_fields."
    for field in fields:
        if _INVALID_NAME.search(field):
            nest = f" Or use {flag('--nest')}, which makes records of such columns."
            raise FileError(
                f"{file}: ROOT cannot hold a field named {quoted(field)}, as at "
                f"{column_name(place)}. {advice}{nest if '.' in field else ''}"
            )
    if all(re.fullmatch("_[0-9]+", field) for field in fields):
        raise FileError(
            f"{file}: in ROOT, a record with the fields {listed(fields, 3)} reads as a tuple, "
            f"as at {column_name(place)}. {advice}"
        )


def _problem(inner: ak.contents.Content) -> str | None:
    """Return a phrase for what uproot cannot write in the top level of a layout, or None."""
    if inner.is_union:
        return "a union of types"
    if inner.is_unknown:
        return "a column of unknown type"
    if inner.is_record and not inner.fields:
        return "records with no fields"
    if inner.is_regular and not inner.size:
        return "a dimension of size 0"
    if inner.parameter("__array__") == "bytestring":
        return "bytes"
    if inner.is_numpy and (inner.dtype.kind in "cmM" or inner.dtype.char in "eg"):
        return str(inner.dtype)
    return code_in(inner.parameters)
