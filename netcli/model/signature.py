"""What a model reads and what it answers, with all that it has learned of both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

from netcli.data.names import name_key
from netcli.errors import NetcliError, listed
from netcli.features.feature import Feature
from netcli.features.plain import Plain
from netcli.heads import Head
from netcli.heads.implied import with_decoder
from netcli.heads.numbers import NumberDecoder
from netcli.heads.plain import PlainHead
from netcli.heads.reconstruction import ReconstructionHead
from netcli.layers.embedding import input_embeddings
from netcli.notices import notify
from netcli.spec.sections import Series, Spec


class Layout(NamedTuple):
    """The training file's columns, in order. Without a header they are named 1, 2, ..."""

    columns: list[str]
    has_header: bool


@dataclass(frozen=True, eq=False, repr=False)
class Signature:
    features: Sequence[Feature]
    heads: Sequence[Head]
    layout: Layout | None = None
    # By column, where its numbers were text.
    decimal_marks: Mapping[str, str] = field(default_factory=dict)
    # Columns that split or weigh the rows, and that are inputs only where they are listed.
    reserved: Sequence[str] = ()

    @cached_property
    def input_names(self) -> list[str]:
        return [name for feature in self.features for name in feature.columns]

    @cached_property
    def target_names(self) -> list[str]:
        return list(dict.fromkeys(name for head in self.heads for name in head.targets))

    def with_targets(self, names: Sequence[str], is_new: bool = True) -> Self:
        """With the targets that the user names for one run. A new head has none to keep."""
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
        """Refuse to answer while an encoder has no labels or vocabulary to look cells up in."""
        for encoder in (feature.encoder for feature in self.features):
            if encoder.reads in ("label", "text") and not encoder.is_fitted:
                raise NetcliError(
                    f"the {encoder.type} encoder has no {encoder.unstated()} yet. Train it first.",
                    encoder.place(),
                )


def signature_of(spec: Spec) -> Signature:
    """As the spec states it, with nothing learned."""
    if spec.series:
        return _series_signature(spec, spec.series)
    features = [
        Feature(
            name=input.name,
            columns=(),
            encoder=input.encoder or Plain(),
            feeds_embedding=bool(input_embeddings(spec.route_of(position))),
            shape=input.sizes,
        ).reading(input.column_names)
        for position, input in enumerate(spec.inputs)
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


def _series_signature(spec: Spec, series: Series) -> Signature:
    from netcli.forecasting.encoder import stated_window
    from netcli.forecasting.head import ForecastHead

    output = spec.outputs[0]
    head = ForecastHead(
        targets=output.targets,
        decoder=output.decoder if isinstance(output.decoder, NumberDecoder) else NumberDecoder(),
        stated_loss=output.loss or spec.training.loss,
        last_layer=spec.last_layer(0),
        horizon=series.horizon,
    )
    return Signature([stated_window(spec)], [head])


def retargeted(learned: Sequence[str], asked: Sequence[str]) -> list[str]:
    """The columns that hold a trained net's targets, in the order of its outputs."""
    if not learned or not asked or set(map(name_key, asked)) == set(map(name_key, learned)):
        return list(learned or asked)
    fix = "For another target, give it a new head with init --weights --partial."
    if len(asked) != len(learned) or set(map(name_key, asked)) & set(map(name_key, learned)):
        raise NetcliError(f"the net was trained for {listed(learned)}, not {listed(asked)}. {fix}")
    notify(
        f"the net was trained for {listed(learned)}, which {listed(asked)} now stands for. {fix}"
    )
    return list(asked)
