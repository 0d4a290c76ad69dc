"""The model file."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from netcli.engine.parameters import Tensors, arranged
from netcli.errors import NetcliError, Place, listed
from netcli.features.feature import StepLimits
from netcli.features.typical import Typical
from netcli.model.build import solve
from netcli.model.members import Member, ensemble_of, member_of, split_members, with_tensors
from netcli.model.model import Model
from netcli.model.signature import Layout, Signature, signature_of
from netcli.model.tensor_files import (
    file_parts,
    read_document,
    read_tensors,
    require_header_room,
)
from netcli.options import build, plain
from netcli.spec.sections import Spec

FORMAT = 2
KEY = "netcli"
_KEYS = {
    *("format", "spec", "features", "heads", "layout", "decimal_marks", "origin", "unlearned"),
    *("training", "checksum", "state", "step_limits", "typical", "calibration"),
    *("members", "count", "weight"),
}
_RECORD_BYTES = 1_000_000  # The losses of some 10,000 epochs.


def model_bytes(model: Model) -> bytes:
    return b"".join(file_parts(model.tensors, KEY, document_of(model)))


def require_savable(model: Model) -> None:
    """Fail before training, if the model will not fit its file along with the run's record."""
    require_header_room(model.tensors, document_of(model), spare=_RECORD_BYTES)


def document_of(model: Model) -> dict[str, Any]:
    signature = model.signature
    document = {
        "format": FORMAT,
        "spec": plain(model.spec),
        "features": [
            {"state": each.encoder.state, "step_limits": each.step_limits, "typical": each.typical}
            for each in signature.features
        ],
        "heads": [
            {"state": head.decoder.state if head.decoder else {}, "calibration": head.calibration}
            for head in model.heads
        ],
        "layout": signature.layout and signature.layout._asdict(),
        "decimal_marks": signature.decimal_marks,
        "origin": model.origin,
        "unlearned": model.unlearned,
        "training": model.training,
    }
    blend = [
        {"count": len(group), "weight": first.weight, "spec": plain(_without_codecs(first.spec))}
        for group in model.networks.values()
        for first in group[:1]
    ]
    return document | ({"members": blend} if len(blend) > 1 else {})


def _without_codecs(spec: Spec) -> Spec:
    """Less its encoders and decoders, which all the nets share, and whose labels may be many."""
    inputs = [input.replace(encoder=None) for input in spec.inputs]
    return spec.with_parts(inputs, [output.replace(decoder=None) for output in spec.outputs])


def load_model(path: Path) -> Model:
    document = read_document(path, KEY)
    if document is None:
        raise NetcliError(
            "this safetensors file is not a netcli model. To use its weights, describe the net "
            "in a spec and run: netcli init SPEC --weights FILE",
            str(path),
        )
    version = document.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise NetcliError(
            f"this model is in format {version}, which is newer than the format {FORMAT} that "
            "this netcli reads. Upgrade netcli.",
            str(path),
        )
    tensors = read_tensors(path, document)
    try:
        document = migrated(document)
        spec = _spec_in(document, path)
        spec, signature, network, *_ = solve(spec, _signature(spec, document), is_resolved=True)
        entries = document.get("members") or [{"weight": 1.0}]
        members = ensemble_of(spec, network, weight=entries[0]["weight"])
        for entry in entries[1:]:
            spec, _, network, *_ = solve(_spec_in(entry, path), signature, is_resolved=True)
            members += ensemble_of(spec, network, weight=entry["weight"])
        history = (document[key] for key in ("origin", "unlearned", "training"))
        model = Model(signature, _filled(members, tensors), *history)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise _from_a_newer_netcli(path, repr(error)) from error
    entries = (*document["features"], *document["heads"], *document.get("members", ()))
    keys = chain(document, tensors, *entries)
    if unknown := set(keys) - _KEYS - model.tensors.keys():
        raise _from_a_newer_netcli(path, listed(sorted(unknown), 3))
    return model


def _spec_in(entry: dict[str, Any], path: Path) -> Spec:
    return build(Spec, entry["spec"], lambda _: Place(str(path)))


def _filled(members: Sequence[Member], tensors: Tensors) -> list[Member]:
    """Give the members the file's tensors, each in the memory layout that its network asks for."""
    networks = [member.network for member in members]
    for name, values in tensors.items():
        index, own_name = member_of(name) or (0, name)
        if slot := networks[index].slots.get(own_name):
            tensors[name] = arranged(values, slot.tensor)
    split = split_members(tensors)
    pairs = zip(split * (len(networks) // len(split)), networks, strict=True)
    return with_tensors(members, ({name: own[name] for name in net.slots} for own, net in pairs))


def _from_a_newer_netcli(path: Path, what: str) -> NetcliError:
    """The error for a file that cannot be read although its checksum holds."""
    message = f"this model holds something that this netcli does not know ({what}). Upgrade netcli."
    return NetcliError(message, str(path))


def _signature(spec: Spec, document: dict[str, Any]) -> Signature:
    """The spec's, with all that the document says was learned."""
    stated = signature_of(spec)
    features = [
        replace(
            feature,
            encoder=feature.encoder.replace(state=learned["state"]),
            step_limits=learned["step_limits"] and StepLimits(*learned["step_limits"]),
            typical=learned.get("typical") and Typical(*learned["typical"]),
        )
        for feature, learned in zip(stated.features, document["features"], strict=True)
    ]
    heads = [
        replace(
            head,
            decoder=head.decoder and head.decoder.replace(state=learned["state"]),
            calibration=learned["calibration"],
        )
        for head, learned in zip(stated.heads, document["heads"], strict=True)
    ]
    layout = document["layout"] and Layout(**document["layout"])
    marks = document["decimal_marks"]
    return replace(stated, features=features, heads=heads, layout=layout, decimal_marks=marks)


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    return _from_format_1(document) if document["format"] == 1 else document


def _from_format_1(document: dict[str, Any]) -> dict[str, Any]:
    """It had one output, and kept every encoder's and decoder's state in one mapping."""
    state, inputs = document["state"], document["spec"]["input"]
    positions = range(len(inputs) if isinstance(inputs, list) else 1)
    return document | {
        "format": 2,
        "features": [
            {"state": state.get(f"input.{at}", {}), "step_limits": None} for at in positions
        ],
        "heads": [{"state": state.get("output", {}), "calibration": {}}],
        "decimal_marks": {},
    }
