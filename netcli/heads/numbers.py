"""Numbers as the answer, in the target's units."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from netcli.arrays import Array, Packed, Sizes, Values, is_varying, steps_of, with_steps
from netcli.errors import NetcliError, listed
from netcli.evaluation.intervals import (
    MOST_VALUES,
    HeldOutErrors,
    Intervals,
    Position,
    candidates_of,
    export_ends,
    learn_intervals,
)
from netcli.evaluation.metrics import or_ones
from netcli.features.base import Cells, ColumnNotices
from netcli.features.feature import Feature
from netcli.features.numbers import Scaling
from netcli.features.plain import natural_sizes, refuse_first
from netcli.features.statistics import Statistics
from netcli.heads.base import (
    BOUNDED,
    Decoder,
    Estimates,
    Expectation,
    Fields,
    Head,
    by_name,
    complete_rows,
)
from netcli.kernels.buffers import Buffers
from netcli.optimization.losses import Quantile
from netcli.options import option
from netcli.shapes import Shape

if TYPE_CHECKING:
    from netcli.onnx_graph import Flow, Port, Value

_TINY = 1e-30


class NumberDecoder(Scaling, Decoder, type="number"):
    """Numbers. Targets are standardised for training, and answers come back in their units."""

    transform: Literal["log"] | None = option(
        "log learns the target's logarithm, to which mean and std then apply. A 0 counts as half "
        "the smallest positive target, and a negative target is refused. Answers are scaled so "
        "that their total is right.",
        default=None,
    )
    minimum: float | None = option("No answer is lower than this.", default=None)

    def head_type(self) -> type[Head]:
        return NumberHead


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NumberHead(Head):
    """An answer is `output * std + mean` or, on a log scale, the exponential of that.

    On a log scale an encoded target is only divided by exp(mean), so that it can be scored as it
    was, even if it is 0.
    """

    decoder: NumberDecoder
    features: Sequence[Feature] = ()
    intervals: Intervals | None = None  # Where they are asked for.

    @cached_property
    def _is_logarithmic(self) -> bool:
        if self.decoder.is_fitted:  # Whatever loss it is trained with next.
            return "floor" in self.decoder.state
        return self.decoder.transform == "log" or self.loss.takes_logs

    def relate(self, shape: Shape, data: Expectation | None) -> Expectation:
        if self.ending in BOUNDED:
            raise NetcliError(
                f"a number decoder standardises its targets, which a final {self.ending} cannot "
                "reach. End the net with a linear layer.",
                self.decoder.place(),
            )
        return super().relate(shape, data)

    def solved(self, sizes: Sizes, features: Sequence[Feature]) -> Self:
        return replace(super().solved(sizes, features), features=features)

    def present(self, cells: Cells) -> Array:
        values, table = self.decoder.read(cells, natural_sizes(cells.shapes))
        complete = with_steps(values, complete_rows(table))
        if isinstance(complete, Packed):
            return np.array([steps.all() for steps in complete.unpacked()], bool)
        return complete

    def finish(self, statistics: Statistics) -> Self:
        """An output of 0, where training starts, stands for the best constant answer."""
        summary = {"low": statistics.low, "high": statistics.high}
        mean = np.where(statistics.centre > 0, statistics.centre, 1)
        if self._is_logarithmic:
            positive = np.where(statistics.values > 0, statistics.values, np.inf)
            summary["floor"] = np.minimum(positive.min(axis=0, initial=np.inf) / 2, mean)
            logs = np.log(np.maximum(statistics.values, summary["floor"]))
            statistics = Statistics(len(logs))
            statistics.add(logs)
        if self.loss.takes_logs:
            summary |= {"mean": np.log(mean), "std": np.ones(len(mean))}
        elif isinstance(self.loss, Quantile):
            summary |= {"mean": statistics.quantile(self.loss.level), "std": statistics.spread}
        else:
            summary |= {"mean": statistics.centre, "std": statistics.spread}
        return replace(self, decoder=self.decoder.knowing(summary))

    def encode(self, cells: Cells, notices: ColumnNotices) -> Values:
        values, table = self.decoder.read(cells, self.sizes)
        table, (mean, std) = table.reshape(steps_of(values).shape), self._scaling
        if not self._is_logarithmic:
            return with_steps(values, (table - mean) / std)
        self.checked(cells, with_steps(values, table))
        message = "gives the target {}, which has no logarithm. Remove transform: log."
        refuse_first(cells, values, table < 0, message)
        return with_steps(values, table / np.exp(mean))

    @property
    def loss_in_words(self) -> str:
        if self.loss.takes_logs:
            return f"half the {self.loss.type.title()} deviance of targets divided by their mean"
        return f"{super().loss_in_words} of standardised {'log ' * self._is_logarithmic}targets"

    def weighed(self, targets: Iterator[Values]) -> Self:
        if self.loss.includes:
            raise self.loss_error("does not suit a number decoder. Leave it out, or use mse.")
        if self.loss.takes_logs and not (self._is_logarithmic and (self._scaling[1] == 1).all()):
            raise self.loss_error(
                "needs outputs that are plain logarithms, and these are standardised. Remove the "
                "decoder's std or, for trained weights, start a new head with init --partial."
            )
        return self

    def measure(
        self,
        outputs: Values,
        targets: Values,
        scale: float,
        buffers: Buffers,
        weights: Array | None,
    ) -> tuple[float, Array]:
        if self._is_logarithmic and not self.loss.takes_logs:
            mean, std = self._scaling
            floor = self._per_value(self.decoder.state.get("floor", _TINY)) / np.exp(mean)
            targets = with_steps(targets, np.log(np.maximum(steps_of(targets), floor)) / std)
        return super().measure(outputs, targets, scale, buffers, weights)

    def _per_value(self, values: ArrayLike) -> Array:
        """One number, or one for each value, in the shape of one output or one step."""
        step = self.sizes[is_varying(self.sizes) :]
        return np.broadcast_to(values, self.width).reshape(step).astype(float)

    @cached_property
    def _scaling(self) -> tuple[Array, Array]:
        mean, std = map(self._per_value, self.decoder.scaling(self.width))
        return mean, std

    def link(self, outputs: Array) -> Array:
        mean, std = self._scaling
        answers: Array = outputs * std + mean
        return np.exp(answers) if self._is_logarithmic else answers

    def calibrated(self, held_out: Sequence[Estimates]) -> Self:
        """The exponential of a mean of logarithms lies below the mean, the more so on new rows."""
        return self.balanced(held_out) if held_out and not self.loss.takes_logs else self

    def balanced(self, training: Iterable[Estimates]) -> Self:
        """On a log scale, with factors that make the answers add up to the targets.

        Even a deviance needs them: Adam damps the rare, large gradients of a heavy tail.
        """
        if not (self._is_logarithmic and self.loss.seeks_mean) or "factors" in self.calibration:
            return self
        actual, answered = np.zeros((2, self.width))
        for each in training:
            weights = or_ones(each.weights, each.answers)
            actual += weights @ self.truth(each.targets)
            answered += weights @ self.table(each.answers)
        factors = np.divide(actual, answered, np.ones(self.width), where=actual * answered > 0)
        return replace(self, calibration={"factors": factors.tolist()})

    def refitted(self, training: Iterable[Estimates], newest: Iterable[Estimates] | None) -> Self:
        if (rows := training if self.loss.takes_logs else newest) is None:
            return self
        anew = replace(self, calibration={}).balanced(rows).calibration
        return replace(self, calibration={**self.calibration, **anew})

    @cached_property
    def _factors(self) -> Array:
        return self._per_value(self.calibration["factors"])

    def corrected(self, answers: Array) -> Array:
        if "factors" in self.calibration:
            answers = answers * self._factors
        minimum = self.decoder.minimum
        return answers if minimum is None else np.maximum(answers, minimum)

    @cached_property
    def _answer_type(self) -> type[np.floating[Any]]:
        mean, std = self._scaling
        largest = mean + 3 * std if self._is_logarithmic else np.log(std)
        # float32 prints just the digits that matter, unless the spread is tiny beside the mean.
        is_short = (np.abs(mean) < 1000 * std).all() and largest.max() < math.log(1e30)
        return np.float32 if is_short else np.float64

    def fields(self, answers: Values, inputs: Sequence[Values]) -> Fields:
        dtype = self._answer_type
        if isinstance(answers, Packed):
            return super().fields(with_steps(answers, answers.steps.astype(dtype)), inputs)
        tables = {"prediction": self.table(answers)}
        if self.intervals:
            half = self.intervals.half_widths(tables["prediction"], inputs)
            lower, upper = tables["prediction"] - half, tables["prediction"] + half
            tables |= {"lower": np.maximum(lower, self._lowest), "upper": upper}
        if self.width == 1:
            return {key: table.ravel().astype(dtype) for key, table in tables.items()}
        return {key: by_name(self.value_names(), x.astype(dtype)) for key, x in tables.items()}

    @property
    def _lowest(self) -> np.float64:
        minimum = -np.inf if self.decoder.minimum is None else self.decoder.minimum
        return np.float64(max(minimum, 0 if self._is_logarithmic else -np.inf))

    @property
    def covariates(self) -> Mapping[str, Position] | None:
        is_small = not is_varying(self.sizes) and self.width <= MOST_VALUES
        return candidates_of(self.features) if is_small else None

    def knowing_errors(self, errors: HeldOutErrors) -> Self:
        learned = learn_intervals(errors, list(self.covariates or ()))
        return replace(self, calibration={**self.calibration, "intervals": learned})

    def with_interval(self, level: float) -> Self:
        if self.covariates is None:
            return self
        if "intervals" not in self.calibration:
            raise NetcliError(
                "intervals are learned from held-out rows when training ends, and this model has "
                f"none{f' for {listed(self.targets)}' * bool(self.targets)}: it held out no rows "
                "with that target, was stopped early, or is from an earlier netcli. "
                "Train it with rows held out. To learn from every row too, set training.refit."
            )
        intervals = Intervals(self.calibration["intervals"], level, self.features)
        return replace(self, intervals=intervals)

    def truth(self, targets: Values) -> Array:
        if self._is_logarithmic:
            return self.table(steps_of(targets) * np.exp(self._scaling[0]))
        return self.table(self.link(steps_of(targets)))

    def export_link(self, outputs: "Value") -> "Value":
        mean, std = self._scaling
        answers = outputs.cast(np.float64) * std + mean
        return answers.op("Exp") if self._is_logarithmic else answers

    def export_answers(self, members: "Sequence[Value]") -> "Value":
        answers, minimum = super().export_answers(members), self.decoder.minimum
        if "factors" in self.calibration:
            answers *= self._factors
        return answers if minimum is None else answers.op("Max", np.float64(minimum))

    def export_fields(
        self, answers: "Flow", inputs: "Sequence[Flow]"
    ) -> "Iterator[tuple[Port, Value]]":
        if is_varying(self.sizes):
            yield from answers.ports("output", "float64", "The net's output")
            return
        named = f" for {listed(self.targets)}" if self.value_names() else ""
        table = answers.shaped((self.width,))
        parts = [("prediction", table.x, f"The answer{named}, in its own units")]
        if self.intervals:
            half = self.intervals.export_half_widths(table.x, inputs)
            parts += export_ends(table.x, half, self._lowest, self.intervals.level)
        for name, x, meaning in parts:
            flow = table._replace(x=x).shaped(() if self.width == 1 else (self.width,))
            yield from flow.ports(name, "float64", meaning, targets=list(self.targets))

    def port_names(self) -> list[str]:
        return [*super().port_names(), *(("lower", "upper") if self.intervals else ())]
