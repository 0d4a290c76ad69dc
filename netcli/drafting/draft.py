"""From a profile of the data to the text of a spec."""

from collections import defaultdict
from collections.abc import Sequence

from netcli.drafting import recipes
from netcli.drafting.column_types import COLUMN_TYPES
from netcli.drafting.commented_yaml import Commented, CommentedYaml
from netcli.drafting.inputs import InputDraft, component, inputs_of
from netcli.drafting.pretrained import with_pretrained
from netcli.drafting.profile import WIDE, DataProfile
from netcli.drafting.reading import LeftOut, how_to_keep
from netcli.drafting.targets import TargetProfile
from netcli.errors import counted, listed, quoted
from netcli.notices import notify
from netcli.training.dataset import Data

_ENDINGS = {"class": ["softmax"], "one-hot": ["softmax"], "multi-label": ["sigmoid"], "number": []}
_DECODERS = {"class": "class", "multi-label": "multi_label", "number": "number"}


def spec_text(profile: DataProfile, data: Data, next_command: str, pretrained: str | None) -> str:
    """The spec. What the user should not miss in it is also given as notices."""
    inputs, remark = with_pretrained(list(inputs_of(profile)), profile, pretrained)
    recipe = recipes.recipe_for(
        profile,
        has_deep_input=any(input.is_deep for input in inputs),
        has_backbone=any(input.pretrained for input in inputs),
    )
    rows = counted(profile.rows, "distinct row" if profile.copies > 1 else "row")
    spec = start_spec(rows, next_command)
    _write_findings(spec, profile)
    spec.line()
    _write_inputs(spec, inputs, profile, data)
    spec.line()
    spec.comment(recipe.comment)
    if len(profile.targets) == 1:
        spec.items("layers", [*recipe.body, *_last_layers(profile.targets[0], recipe)])
        spec.line()
        _write_output(spec, profile.targets[0], data)
    else:
        spec.items("layers", recipe.body)
        spec.line()
        _write_heads(spec, profile.targets, recipe)
    spec.line()
    spec.section("training", recipe.training | profile.holding_out.settings())
    if recipe.members > 1:
        spec.line()
        comment = "copies, whose answers are averaged; 1 is quicker and less accurate"
        spec.entry("ensemble:", Commented(recipe.members, comment))
    if remark:
        notify(remark)
    return str(spec)


def start_spec(rows: str, next_command: str) -> CommentedYaml:
    """The first lines of a draft from these `rows`, counted in words."""
    spec = CommentedYaml()
    spec.comment(f"Drafted by netcli new from {rows}. To train it:")
    spec.command(next_command)
    return spec


def write_left_out(spec: CommentedYaml, left_out: Sequence[LeftOut]) -> None:
    by_reason = defaultdict(list)
    for column in left_out:
        by_reason[column.reason].append(column)
    for reason, columns in by_reason.items():
        names, example = [column.name for column in columns], columns[0].example
        undo = how_to_keep(columns)
        spec.comment(f"Left out {listed(names, 30)}: {reason}.{undo}")
        shown = f" ({example})" * bool(example)
        notify(f"left out {listed(names, len(names))}: {reason}{shown}.{undo}")


def write_type_hint(spec: CommentedYaml, kinds: Sequence[str]) -> None:
    spec.comment(f"To change how a column is read, pass --type COLUMN={'|'.join(kinds)}.")


def _write_findings(spec: CommentedYaml, profile: DataProfile) -> None:
    warnings = [*filter(None, [profile.holding_out.finding]), *profile.warnings]
    if profile.left_out or warnings:
        spec.line()
    write_left_out(spec, profile.left_out)
    for warning in warnings:
        spec.comment(f"Check: {warning}")
        notify(warning)


def _write_inputs(
    spec: CommentedYaml, inputs: Sequence[InputDraft], profile: DataProfile, data: Data
) -> None:
    targets = 0 if data.targets else sum(len(target.columns) for target in profile.targets)
    available = data.source.width - targets
    write_type_hint(spec, COLUMN_TYPES)
    spec.line("input:")
    for input in inputs:
        spec.comment(f"{input.comment} {input.notice}", "  ")
        is_everything = len(inputs) == 1 and len(input.columns) == available
        head = "  - "
        if not (is_everything and (data.source.is_array or available > WIDE)):
            spec.names("  - columns:", [column.name for column in input.columns])
            head = "    "
        for key, value in (("pretrained", input.pretrained), ("encoder", input.encoder)):
            if value:
                spec.entry(f"{head}{key}:", value)
                head = "    "
        if input.layers:
            spec.items("layers", input.layers, "    ")
        if input.notice:
            names = listed((column.name for column in input.columns), 5)
            notify_about(names, input.notice)


def _last_layers(target: TargetProfile, recipe: recipes.Recipe) -> recipes.Layers:
    linear = Commented(recipe.last_layer, "its size follows from the target")
    return [linear, *_ENDINGS[target.kind]]


def _decoder(target: TargetProfile) -> object:
    return target.kind in _DECODERS and component(_DECODERS[target.kind], target.options)


def _describe(spec: CommentedYaml, target: TargetProfile, subject: str, indent: str = "") -> None:
    spec.comment(target.reason, indent)
    if target.notice:
        spec.comment(target.notice, indent)
        notify_about(subject, target.notice)


def _write_heads(
    spec: CommentedYaml, targets: Sequence[TargetProfile], recipe: recipes.Recipe
) -> None:
    spec.line("output:")
    for target in targets:
        _describe(spec, target, f"the target {quoted(target.columns[0].name)}", "  ")
        spec.names("  - target:", [column.name for column in target.columns])
        spec.entry("    decoder:", _decoder(target))
        if target.loss:
            spec.entry("    loss:", target.loss)
        spec.items("layers", _last_layers(target, recipe), "    ")


def _write_output(spec: CommentedYaml, target: TargetProfile, data: Data) -> None:
    decoder = _decoder(target)
    _describe(spec, target, "the target")
    is_named = data.targets is None or data.targets.names is not None
    is_named |= data.targets is not None and data.targets.width > len(target.columns)
    if is_named or decoder:
        spec.line("output:")
    if is_named:
        spec.names("  target:", [column.name for column in target.columns])
    if decoder:
        spec.entry("  decoder:", decoder)


def notify_about(subject: str, sentences: str) -> None:
    notify(f"in {subject}: {sentences[0].lower()}{sentences[1:]}")
