"""Solving a net leaves its layers as they were written, and gives copies that spell all out."""

import pytest

from netcli.arrays import as_sizes
from netcli.engine.solver import Solver
from netcli.errors import Place
from netcli.layers.containers import Chain
from netcli.options import build, plain
from netcli.shapes import Origin
from tests.layers.cases import CASES


def built(layers):
    return build(Chain, {"type": "chain", "layers": layers}, lambda path: Place("net.yaml", len(path))).layers  # fmt: skip


def solved(layers, shape, tensors=None):
    solver = Solver([("x", [])], layers, [("y", [])])
    solver.inputs[0].fix(as_sizes(shape), Origin("the test gives the input"))
    return solver.solve([[lambda: solver.use_tensors(tensors or {})]])


def outline(network):
    return [(node.name, node.output, plain(node.layer)) for node in network.nodes()]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_layers_stay_as_written_and_their_copies_solve_to_the_same_net(case):
    layers = built(case.layers)
    written = plain(layers)
    network = solved(layers, case.shape)
    assert plain(layers) == written
    assert outline(solved(built(plain(network.main.layer.layers)), case.shape)) == outline(network)


def test_what_tensors_tell_reaches_the_copies_inside_containers():
    inner = ["conv", {"type": "linear", "last_axis": True, "layout": "in_out"}]
    layers = built(["embedding", {"type": "residual", "layers": [{"type": "parallel", "branches": [inner, "relu"]}], "shortcut": {"type": "linear", "last_axis": True}}])  # fmt: skip
    written = plain(layers)
    tensors = {"0": {"weight": (7, 2)}, "1.0.0.0": {"weight": (4, 2, 1)}, "1.0.0.1": {"weight": (3, 4)}}  # fmt: skip
    embedding, residual = solved(layers, [5], tensors).main.layer.layers
    conv, linear = residual.layers[0].branches[0]
    assert (embedding.count, embedding.size, embedding.sparse) == (7, 2, False)
    assert (conv.channels, conv.kernel, linear.size, linear.layout) == (4, [1], 3, None)
    assert (residual.layers[0].axis, residual.shortcut.size) == (-1, 5)
    assert plain(layers) == written


def test_a_changed_copy_keeps_its_places():
    (layer,) = built([{"type": "linear", "size": 3}])
    changed = layer.replace(size=4)
    assert (layer.size, changed.size) == (3, 4)
    assert changed.place("size") == layer.place("size") != layer.place()
    with pytest.raises(TypeError, match="no field width"):
        layer.replace(width=4)
