"""Importing an ONNX file, as a model of one onnx layer and a spec to build on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from netcli.arrays import describe
from netcli.errors import NetcliError
from netcli.layers.onnx import Onnx
from netcli.model.model import Model
from netcli.spec.reading import spec_from_data
from netcli.spec.sections import Spec
from netcli.spec.writing import flow
from netcli.training.initialize import initial_model


def imported_graph(
    path: Path,
    columns: Sequence[str],
    targets: Sequence[str],
    shape: Sequence[int | str] | None,
    output: str | None,
) -> tuple[Spec, Model]:
    """Describe a graph in a spec, and build its model. `targets` get any labels that it lists."""
    layer = Onnx(file=str(path), output=output)
    sizes = layer.graph.input and layer.graph.input[1:]
    if shape is None and (sizes is None or None in sizes):
        # One dynamic size ahead of the features is a sequence's length. Others are for the user.
        if sizes is None or None in sizes[1:]:
            raise NetcliError(
                f"the graph takes {'any shape' if sizes is None else describe(sizes)}. Give the "
                "sizes of one input, as in --shape 3,224,224.",
                str(path),
            )
        shape = [size or "varying" for size in sizes]
    data: dict[str, Any] = {"layers": []}
    if input := {k: list(v) for k, v in {"columns": columns, "shape": shape}.items() if v}:
        data["input"] = input
    if targets:
        data["output"] = {"target": list(targets)}
        if labels := layer.graph.labels:
            data["output"]["decoder"] = {"type": "class", "labels": labels}
    spec = spec_from_data(data, "the options").replace(layers=[layer])
    try:
        model = initial_model(spec)
    except NetcliError as error:
        raise NetcliError(error.message, str(path)) from error
    return spec, replace(model, origin="imported", source={"name": path.name, "revision": None})


def spec_hints(spec: Spec, model: Model) -> str:
    """Write YAML comments with the encoder and the decoder that the graph's shapes suggest."""
    graph = cast(Onnx, spec.layers[0]).graph
    sizes, lines = model.features[0].sizes, []
    if len(sizes) == 3 and {sizes[0], sizes[2]} & {1, 3}:
        channels, *size = sizes if sizes[0] in (1, 3) else (sizes[2], *sizes[:2])
        encoder = {"type": "image", "size": size} | ({"color": "gray"} if channels == 1 else {})
        scaling = {"mean": 0, "std": 1 if graph.dtype.kind == "f" else 0.003921569}
        lines += [
            "To read image files, make this the input, with the mean and std of training:",
            f"input: {flow({'encoder': encoder | scaling})}",
        ]
    if not model.heads[0].decoder and len(model.heads[0].sizes) == 1:
        decoder = {"type": "class", "labels": graph.labels or ["first", "second"]}
        lines += [
            "To predict classes, list their labels in the order of the graph's outputs:",
            f"output: {flow({'target': 'label', 'decoder': decoder})}",
        ]
    return "".join(f"# {line}\n" for line in lines)
