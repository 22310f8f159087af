"""One walk and one rebuilder serve forms, trees and awkward's layouts alike."""

import awkward as ak
import pytest

from awkzarr._core.layout import assembly, forms
from awkzarr._core.layout.traversal import children_of, rebuilt, rebuilt_at, walk, walk_paths

ROWS = ak.Array([{"x": [1, None], "u": 1.5}, {"x": [], "u": {"a.b": True}}])
TREE = forms.split(ROWS.layout)
KINDS = {"layout": ROWS.layout, "tree": TREE, "node": TREE.node}


@pytest.mark.parametrize("top", [*KINDS.values(), ROWS.layout.form], ids=[*KINDS, "form"])
def test_a_walk_gives_parents_first_with_their_paths_and_routes(top):
    places = list(walk_paths(top))
    assert [(path, route) for _, path, route in places] == [
        ((), ()),
        (("x",), (0,)),
        (("x",), (0, 0)),
        (("x",), (0, 0, 0)),
        (("u",), (1,)),
        (("u",), (1, 0)),
        (("u",), (1, 1)),
        (("u", "a.b"), (1, 1, 0)),
    ]
    assert [id(item) for item, _, _ in places] == [id(item) for item in walk(top)]


@pytest.mark.parametrize("top", KINDS.values(), ids=KINDS)
def test_rebuilding_without_a_change_makes_no_copy(top):
    assert rebuilt(top, lambda item: item) is top
    assert rebuilt_at(top, (1, 1, 0), lambda item: item) is top


def test_a_rebuilt_tree_has_the_form_of_its_new_children():
    def marked(tree):
        return tree.with_node(tree.node.replace(parameters={"mark": "here"}))

    tree = rebuilt_at(TREE, (1, 1, 0), marked)
    layout = rebuilt_at(ROWS.layout, (1, 1, 0), lambda one: one.with_parameter("mark", "here"))
    assert forms.to_form(tree.node).to_dict() == layout.form.to_dict()
    assert layout.contents[1].contents[1].contents[0].parameters == {"mark": "here"}
    assert assembly.build(tree).to_list() == ROWS.to_list()
    assert children_of(tree)[0] is children_of(TREE)[0]
