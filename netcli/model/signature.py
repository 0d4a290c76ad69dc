"""A model's inputs and outputs: its columns, fitted encoders and heads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar

from netcli.data.names import name_key
from netcli.errors import NetcliError, listed
from netcli.features.base import Encoder
from netcli.features.feature import Feature
from netcli.features.plain import Plain
from netcli.heads import Head
from netcli.heads.implied import with_decoder
from netcli.heads.plain import PlainHead
from netcli.heads.reconstruction import ReconstructionHead
from netcli.layers.base import Layer
from netcli.layers.embedding import input_embeddings
from netcli.layers.onnx import starts_with_graph
from netcli.notices import notify
from netcli.spec.sections import Spec

T = TypeVar("T")
# The classes and functions that a forecasting model replaces with its own.
Job = Literal["predictor", "example_source", "onnx_inputs", "report_cards", "column_sampler"]


class Layout(NamedTuple):
    """The training file's columns, in order. Without a header they are named 1, 2, ..."""

    columns: list[str]
    has_header: bool


@dataclass(frozen=True, eq=False, repr=False)
class Signature:
    """What a model reads and predicts, apart from its networks: its features and its heads."""

    example_noun: ClassVar[str] = "row"
    rows_are_examples: ClassVar[bool] = True  # Whether each row of data gets its own prediction.

    features: Sequence[Feature]
    heads: Sequence[Head]
    layout: Layout | None = None
    # By column, where its numbers were text.
    decimal_marks: Mapping[str, str] = field(default_factory=dict)
    # The columns of groups, times and sample weights, which are inputs only if listed as such.
    reserved: Sequence[str] = ()

    def __post_init__(self) -> None:
        """Give each feature that shares another's encoder the current one, however it changed."""
        if any(feature.shares for feature in self.features):
            encoders = {feature.name: feature.encoder for feature in self.features}
            vars(self)["features"] = [
                replace(x, encoder=encoders[x.shares].shared_with(x.columns)) if x.shares else x
                for x in self.features
            ]

    def owner_of(self, position: int) -> int:
        """Find the position of the feature whose encoder this one uses: mostly its own."""
        name = self.features[position].shares
        return [feature.name for feature in self.features].index(name) if name else position

    @cached_property
    def input_names(self) -> list[str]:
        return [name for feature in self.features for name in feature.columns]

    @cached_property
    def target_names(self) -> list[str]:
        return list(dict.fromkeys(name for head in self.heads for name in head.targets))

    def with_targets(self, names: Sequence[str], is_new: bool = True) -> Self:
        """Set the targets that the user names. A new head has no earlier ones to match."""
        head = self.heads[0]
        if not names:
            return self
        if len(self.heads) > 1:
            if set(map(name_key, names)) == set(map(name_key, self.target_names)):
                return self
            raise NetcliError(
                f"each of this net's outputs names its own target ({listed(self.target_names)}), "
                "so leave out --target."
            )
        if head.reconstructs:
            raise NetcliError("reconstruct makes the input the target, so leave out --target.")
        return replace(
            self, heads=[replace(head, targets=retargeted([] if is_new else head.targets, names))]
        )

    def require_labels(self) -> None:
        """Refuse to predict while an encoder has no labels or vocabulary to look cells up in."""
        for encoder in (feature.encoder for feature in self.features):
            if encoder.reads in ("label", "text") and not encoder.is_fitted:
                raise NetcliError(
                    f"the {encoder.type} encoder has no {encoder.required_options()} yet. "
                    "Train it first.",
                    encoder.place(),
                )

    # The methods below are those that a forecasting model's signature overrides.

    def implementation(self, job: Job, default: T) -> T:
        """Return `default`, or the class or function that a forecasting model uses for `job`."""
        return default

    def needs_header(self) -> bool:
        """Tell whether a file's first row is its header, whatever that row looks like."""
        return False

    def written_into(self, spec: Spec) -> Spec:
        """Add to a solved spec whatever its inputs and outputs do not already state."""
        return spec

    def require_same_examples(self, trained: "Signature", file: str) -> None:
        """Refuse to take weights from a model that was `trained` on another kind of example."""
        if type(self) is not type(trained):
            raise NetcliError("only one of this model and the spec has `series`. Match them.", file)

    def summary_lines(self) -> list[str]:
        """Describe how examples are made of rows, for `netcli info`."""
        return []

    def describe_method(self, record: Mapping[str, Any] | None) -> list[str]:
        """Say in sentences which model makes the predictions, where it may not be just the net."""
        return []

    def usage_hints(self) -> list[str]:
        """Say what the user must do to the training data before predicting from it."""
        return []


def _gives_indices(encoder: Encoder | None, layers: Sequence[Layer]) -> bool:
    """Tell whether an input feeds an embedding: a layer, or one inside a graph that reads text."""
    is_text = encoder is not None and encoder.type in ("tokens", "tokenizer")
    return bool(input_embeddings(layers)) or (is_text and starts_with_graph(layers))


def signature_of(spec: Spec) -> Signature:
    """Make the signature that a spec states, with nothing fitted yet."""
    if spec.series:
        from netcli.forecasting.signature import series_signature

        return series_signature(spec, spec.series)
    features = [
        Feature(
            name=input.name,
            columns=(),
            encoder=owner.encoder or Plain(),
            feeds_embedding=_gives_indices(owner.encoder, spec.route_of(position)),
            shape=owner.sizes if input.shape is None else input.sizes,
            shares=input.shares and owner.name,
        ).with_columns(input.column_names)
        for position, (input, owner) in enumerate(zip(spec.inputs, spec.owners, strict=True))
    ]
    heads = [
        with_decoder(
            (ReconstructionHead if output.reconstruct else PlainHead)(
                name=name if isinstance(spec.output, list) else None,
                targets=output.targets,
                decoder=None,
                stated_loss=output.loss or spec.training.loss,
                loss_weight=output.loss_weight,
                last_layer=spec.last_layer(position),
            ),
            output.decoder,
        )
        for position, (output, name) in enumerate(zip(spec.outputs, spec.output_names, strict=True))
    ]
    return Signature(features, heads, reserved=spec.training.columns)


def retargeted(trained: Sequence[str], given: Sequence[str]) -> list[str]:
    """Match the `given` target columns to the `trained` ones, in the order of the outputs."""
    if not trained or not given or set(map(name_key, given)) == set(map(name_key, trained)):
        return list(trained or given)
    fix = "For another target, give it a new head with init --weights --partial."
    if len(given) != len(trained) or set(map(name_key, given)) & set(map(name_key, trained)):
        raise NetcliError(f"the net was trained for {listed(trained)}, not {listed(given)}. {fix}")
    notify(
        f"the net was trained for {listed(trained)}, which {listed(given)} now stands for. {fix}"
    )
    return list(given)
