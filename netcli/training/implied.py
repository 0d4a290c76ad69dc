"""What a spec leaves unsaid about its output, settled by its last layer and the target."""

from collections.abc import Sequence
from itertools import islice

from netcli.data.names import canonical_label
from netcli.data.numerals import is_missing, is_number
from netcli.errors import NetcliError, listed, quoted
from netcli.features import Decoder
from netcli.features.decoders import ClassDecoder, MultiLabelDecoder, NumberDecoder
from netcli.features.labels import learned_labels
from netcli.model.build import last_layer
from netcli.spec.sections import Spec
from netcli.training.dataset import Dataset, Part

_MOST_FRACTIONS = 50


def implied_decoder(spec: Spec, dataset: Dataset, has_new_head: bool) -> Decoder | None:
    if dataset.target is None:
        return None
    part, last, loss = dataset.target, last_layer(spec.layers), spec.training.loss
    ending = (loss and loss.includes) or (last and last.type)
    is_one_value = part.is_one_value
    is_table = not part.source.is_array and not any(part.shapes.cells)
    if ending == "softmax" and is_one_value:
        return ClassDecoder()
    if ending == "sigmoid" and is_one_value and _holds_labels(dataset, part):
        return ClassDecoder()
    if ending == "sigmoid" and is_table and not is_one_value and last and last.type == "sigmoid":
        return MultiLabelDecoder() if _holds_flags(dataset, part) else None
    if is_table and is_one_value and ending != "sigmoid":
        _refuse_words(dataset, part)
    if ending == "linear" and is_table and has_new_head:
        return NumberDecoder()
    return None


def _holds_labels(dataset: Dataset, part: Part) -> bool:
    """As opposed to probabilities."""
    found: set[str] = set()
    for _, cells in dataset.scan([part], "Reading"):
        found.update(filter(None, cells.batch.labels(cells.columns[0]).names))
        if len(found) > 2:
            break
    try:
        numbers = [float(label) for label in found]
    except ValueError:
        return True
    return len(numbers) <= 2 and all(number.is_integer() for number in numbers)


def _refuse_words(dataset: Dataset, part: Part) -> None:
    for _, cells in islice(dataset.scan([part], "Reading"), 1):
        found = [
            name for name in cells.batch.labels(cells.columns[0]).names if not is_missing(name)
        ]
        if len(found) > 1 and not any(map(is_number, found)):
            raise NetcliError(
                f"the target {quoted(cells.name(0))} holds labels ({listed(found, 3)}), but the "
                "net gives numbers. End its layers with `linear, softmax` to classify.",
                part.source.name,
            )


def _holds_flags(dataset: Dataset, part: Part) -> bool:
    batches = (MultiLabelDecoder().read(cells) for _, cells in dataset.scan([part], "Reading"))
    return not any(((values > 0) & (values < 1)).any() for values in batches)


def target_labels(found: Sequence[str], part: Part, outputs: int | None) -> list[str]:
    """The labels for a new head or, given its `outputs`, for one that already has its weights."""
    column = part.source.column_name(part.columns[0])
    if outputs is not None:
        positions = [str(position) for position in range(max(outputs, 2))]
        if not set(map(canonical_label, found)) <= set(positions):
            raise NetcliError(
                f"column {quoted(column)} holds {listed(found, 5)}, but the model does not know "
                "which of its outputs is which label. List them in order in the spec, as "
                "output.decoder: {type: class, labels: [...]}.",
                part.source.name,
            )
        return positions
    if len(found) < 2:
        raise NetcliError(
            f"the target {quoted(column)} is {listed(found)} in every row, so there is nothing to "
            "learn. Give data with two labels or more.",
            part.source.name,
        )
    if sum(is_number(label) and "." in label for label in found) > _MOST_FRACTIONS:
        raise NetcliError(
            f"the target {quoted(column)} holds {len(found):,} different numbers, and each would "
            "be a label. To predict a number, end the net with a linear layer.",
            part.source.name,
        )
    return learned_labels(found, column)
