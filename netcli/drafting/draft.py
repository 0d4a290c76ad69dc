"""The spec that is drafted for a table, section by section."""

from collections.abc import Sequence

from netcli.drafting import recipes
from netcli.drafting.analysis import WIDE, Analysis
from netcli.drafting.candidates import with_candidates
from netcli.drafting.inputs import InputDraft, component, inputs_of
from netcli.drafting.pairs import with_sharing
from netcli.drafting.pretrained import training_notice, with_pretrained
from netcli.drafting.request import COLUMN_TYPES, SplitOptions
from netcli.drafting.targets import Target
from netcli.drafting.writer import Commented, DraftWriter, Note, Topic
from netcli.errors import counted, listed, quoted
from netcli.training.dataset import Data

_ACTIVATIONS = {
    "class": ["softmax"],
    "one-hot": ["softmax"],
    "multi-label": ["sigmoid"],
    "number": [],
}
_DECODERS = {"class": "class", "multi-label": "multi_label", "number": "number"}
_SPLIT_COMMENTS = {
    "group": "rows with the same value stay in one fold",
    "time": "the latest rows are the validation set",
    "row_weights": "sample weights, for the loss and the metrics",
    "refit": "after validation, trains again on every row",
}


def spec_text(
    analysis: Analysis, data: Data, next_command: str, pretrained: str | None, fine_tune: bool
) -> str:
    """Write the spec for an analysed table, and give its notices."""
    inputs, backbone_seconds = with_pretrained(
        list(inputs_of(analysis)), analysis, pretrained, fine_tune
    )
    recipe = recipes.recipe_for(
        analysis,
        has_deep_input=any(input.is_deep for input in inputs),
        has_backbone=any(input.pretrained for input in inputs),
    )
    if fine_tune:
        recipe = recipes.for_fine_tuning(recipe, analysis)
    (target, *others), training = analysis.targets, recipe.training
    ending = [] if others else ["linear", *_ACTIVATIONS[target.kind]]
    inputs, candidates = with_candidates(with_sharing(inputs), analysis, recipe, ending)
    rows = counted(analysis.rows, "distinct row" if analysis.multiplicity > 1 else "row")
    spec = DraftWriter(rows, next_command)
    if analysis.left_out or analysis.warnings:
        spec.line()
    spec.left_out(analysis.left_out)
    for warning in analysis.warnings:
        spec.comment(f"Check: {warning.text}")
    spec.notes += analysis.warnings
    spec.line()
    _write_inputs(spec, inputs, analysis, data)
    spec.line()
    spec.comment(recipe.comment)
    if not others:
        spec.items("layers", [*recipe.body, *_last_layers(target, recipe)])
        spec.line()
        _write_output(spec, target, data)
        training = {"loss": target.loss} | training if target.loss else training
    else:
        spec.items("layers", recipe.body)
        spec.line()
        _write_heads(spec, analysis.targets, recipe)
    spec.line()
    spec.section("training", training | split_settings(analysis.split))
    if recipe.members > 1:
        spec.line()
        comment = "members, whose predictions are averaged; 1 is faster and less accurate"
        spec.entry("ensemble:", Commented(recipe.members, comment))
    if candidates:
        spec.line()
        spec.comment(
            "Each is the net above with these changes. train keeps the blend that validation "
            "favours. For that net alone, add --set candidates=null."
        )
        spec.line("candidates:")
        for name, (changes, comment) in candidates.items():
            spec.section(name, changes, "  ", comment)
    if backbone_seconds:
        spec.notes.append(Note(training_notice(inputs, analysis, recipe, backbone_seconds)))
    return spec.finish()


def split_settings(split: SplitOptions) -> dict[str, Commented]:
    """Return the keys of `training` that set the split. A split by time is refit by default."""
    refit = split.time is not None if split.refit is None else split.refit
    values = split.columns | ({"refit": True} if refit else {})
    return {key: Commented(value, _SPLIT_COMMENTS[key]) for key, value in values.items()}


def _write_inputs(
    spec: DraftWriter, inputs: Sequence[InputDraft], analysis: Analysis, data: Data
) -> None:
    """Write the `input` section. A lone input of an array or a wide table lists no columns."""
    targets = 0 if data.targets else sum(len(target.columns) for target in analysis.targets)
    available = data.source.width - targets
    spec.type_hint(COLUMN_TYPES)
    spec.line("input:")
    for input in inputs:
        spec.comment(f"{input.comment} {input.notice}", "  ")
        is_everything = len(inputs) == 1 and len(input.columns) == available
        head = "  - "
        if not (is_everything and (data.source.is_array or available > WIDE)):
            spec.names("  - columns:", [column.name for column in input.columns])
            head = "    "
        keys = {
            "name": input.name,
            "shares": input.shares,
            "pretrained": input.pretrained,
            "encoder": input.encoder,
            "optional": input.is_optional
            and Commented(True, "read only if validation shows a gain"),
            "ignore": input.is_linear_only,
        }
        for key, value in keys.items():
            if value:
                spec.entry(f"{head}{key}:", value)
                head = "    "
        if input.layers:
            spec.items("layers", input.layers, "    ")
        if input.notice:
            readers = [input, *(x for x in inputs if x.shares and x.shares == input.name)]
            names = [column.name for reader in readers for column in reader.columns]
            spec.note_about(listed(names, 5), input.notice, input.topic, names)


def _last_layers(target: Target, recipe: recipes.Recipe) -> recipes.Layers:
    linear = Commented(recipe.last_layer, "its size follows from the target")
    return [linear, *_ACTIVATIONS[target.kind]]


def _decoder(target: Target) -> object:
    return target.kind in _DECODERS and component(_DECODERS[target.kind], target.options)


def _describe(spec: DraftWriter, target: Target, subject: str, indent: str = "") -> None:
    """Write the comments on a target's task, and note what must not be missed."""
    spec.comment(target.description, indent)
    if target.notice:
        spec.comment(target.notice, indent)
        names = [column.name for column in target.columns]
        spec.note_about(subject, target.notice, Topic.TARGETS, names)


def _write_heads(spec: DraftWriter, targets: Sequence[Target], recipe: recipes.Recipe) -> None:
    """Write the `output` section with a head for each of several targets."""
    spec.line("output:")
    for target in targets:
        _describe(spec, target, f"the target {quoted(target.columns[0].name)}", "  ")
        spec.names("  - target:", [column.name for column in target.columns])
        spec.entry("    decoder:", _decoder(target))
        if target.loss:
            spec.entry("    loss:", target.loss)
        spec.items("layers", _last_layers(target, recipe), "    ")


def _write_output(spec: DraftWriter, target: Target, data: Data) -> None:
    """Write the `output` section for a single head."""
    decoder = _decoder(target)
    _describe(spec, target, "the target")
    file = data.targets
    is_named = file is None or file.names is not None or file.width > len(target.columns)
    if is_named or decoder:
        spec.line("output:")
    if is_named:
        spec.names("  target:", [column.name for column in target.columns])
    if decoder:
        spec.entry("  decoder:", decoder)
