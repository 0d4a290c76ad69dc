"""Choosing a head's class: from its decoder or, with none, from its last layer and its target."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from itertools import islice

import numpy as np

from netcli.arrays import is_varying
from netcli.data.numerals import is_missing, is_number
from netcli.data.text_lists import SPACE
from netcli.errors import NetcliError, listed, quoted
from netcli.features.base import Cells, Selection
from netcli.features.feature import Feature
from netcli.heads.base import Decoder, Head
from netcli.heads.classes import ClassDecoder
from netcli.heads.labels import LabelDecoder
from netcli.heads.multi_label import (
    LabelSetHead,
    MultiLabelDecoder,
    MultiLabelHead,
    holds_sets,
    read_flags,
)
from netcli.heads.numbers import NumberDecoder
from netcli.heads.plain import final_activation
from netcli.heads.reconstruction import ColumnsDecoder, ReconstructionHead, is_invertible
from netcli.heads.step_labels import holds_masks, number_arrays
from netcli.options import plain

# Starts a pass over the target's cells.
CellBatches = Callable[[], Iterator[Cells]]


def with_decoder(head: Head, decoder: Decoder | None) -> Head:
    """Rebuild a head as the class that `decoder` configures."""
    if decoder and head.decoder and decoder.head_type() is head.decoder.head_type():
        return replace(head, decoder=decoder)  # It may be a specialised one, such as a forecast's.
    head_type = decoder.head_type() if decoder else type(head)
    if head.reconstructs and not head_type.reconstructs:
        head_type = ReconstructionHead  # It gives images too.
    return _as_type(head_type, head, decoder)


def have_same_meaning(head: Head, other: Head) -> bool:
    """Tell whether weights that were trained for `other` give the outputs that `head` needs."""
    if isinstance(head.decoder, LabelDecoder) or isinstance(head, LabelSetHead):
        return type(other) is type(head) and list(head.labels) == list(other.labels)
    is_alike = plain(head.decoder) == plain(other.decoder)
    is_alike &= head.loss.has_log_link == other.loss.has_log_link
    return bool(is_alike and list(head.targets) == list(other.targets))


def _as_type(head_type: type[Head], head: Head, decoder: Decoder | None) -> Head:
    """Copy the fields that all heads share into a head of another class."""
    common = {field.name: getattr(head, field.name) for field in fields(Head)}
    return replace(head_type(**common), decoder=decoder)


def implied_head(head: Head, target: Selection, scan: CellBatches, is_new: bool, rank: int) -> Head:
    """Infer the head for these targets, where the spec does not state it.

    `is_new` means that its last layer is untrained, so its scale is free. `rank` is that of its
    output, or 0 while that is not known.
    """
    is_unstated = head.decoder is None
    if is_unstated and rank > 1 and (axis := _label_axis(head, scan, rank)) is not None:
        return with_decoder(head, ClassDecoder(axis=axis))
    if rank < 2 and (type(head) is MultiLabelHead or (is_unstated and head.ending == "sigmoid")):
        for cells in islice(scan(), 1):
            if holds_sets(cells, may_be_text=not is_unstated):
                return _as_type(LabelSetHead, head, head.decoder or MultiLabelDecoder())
    return with_decoder(head, _implied_decoder(head, target, scan, is_new)) if is_unstated else head


def implied_reconstruction(
    head: Head, features: Sequence[Feature], inputs: Sequence[Selection]
) -> Head:
    """Give an autoencoder of a table the decoder that predicts the table's columns."""
    is_table = not any(input.source.is_array or any(input.shapes) for input in inputs)
    if head.decoder or not is_table or not any(map(is_invertible, features)):
        return head
    is_sequence = any(feature.shape and is_varying(feature.shape) for feature in features)
    head = head if is_sequence else with_decoder(head, ColumnsDecoder())
    return head.solved(head.sizes, features)


def _implied_decoder(
    head: Head, target: Selection, scan: CellBatches, is_new: bool
) -> Decoder | None:
    """Infer a decoder from the final activation and the targets, or None for plain outputs."""
    ending = final_activation(head)
    is_table = not target.source.is_array and not any(target.shapes)
    if target.is_one_value and (ending == "softmax" or (ending == "sigmoid" and _are_labels(scan))):
        return ClassDecoder()
    if is_table and not target.is_one_value and ending == head.ending == "sigmoid":
        are_fractions = (((flags > 0) & (flags < 1)).any() for flags in map(read_flags, scan()))
        return None if any(are_fractions) else MultiLabelDecoder()
    if is_table and target.is_one_value and ending != "sigmoid":
        _refuse_text(scan)
    return NumberDecoder() if ending == "linear" and is_table and is_new else None


def _label_axis(head: Head, scan: CellBatches, rank: int) -> int | None:
    """Find the output's axis of labels, if the target has a label for each step or pixel."""
    ending = final_activation(head)
    if ending not in ("softmax", "sigmoid") or (cells := next(scan(), None)) is None:
        return None
    axis: int = getattr(head.last_layer, "axis", 0 if rank == 3 else -1)
    if holds_masks(cells):
        return axis
    if (arrays := number_arrays(cells)) is None:
        lists = cells.lists(SPACE)
        are_words = ending == "softmax" or not all(map(is_number, lists.items.names))
        return axis if are_words and np.diff(lists.offsets).max() > 1 else None
    values = np.concatenate([array.ravel() for array in arrays])
    if ending == "sigmoid" or (values % 1 > 0).any() or arrays[0].ndim >= rank:
        return None
    sums = {float(array.sum()) for array in arrays if not np.isnan(array).all()}
    is_one_hot = not (values > 1).any() and len(sums - {0}) == 1
    return None if is_one_hot else axis


def _are_labels(scan: CellBatches) -> bool:
    """Tell whether a sigmoid's targets are two labels, and not probabilities."""
    found: set[str] = set()
    for cells in scan():
        found.update(filter(None, cells.batch.labels(cells.columns[0]).names))
        if len(found) > 2:
            break
    try:
        numbers = [float(label) for label in found]
    except ValueError:
        return True
    return len(numbers) <= 2 and all(number.is_integer() for number in numbers)


def _refuse_text(scan: CellBatches) -> None:
    """Refuse a target of text labels for a net that predicts numbers."""
    for cells in islice(scan(), 1):
        names = cells.batch.labels(cells.columns[0]).names
        found = [name for name in names if not is_missing(name)]
        if len(found) > 1 and not any(map(is_number, found)):
            raise NetcliError(
                f"the target {quoted(cells.name(0))} holds labels ({listed(found, 3)}), but the "
                "net gives numbers. End its layers with `linear, softmax` to classify.",
                cells.source.name,
            )
