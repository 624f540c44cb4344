"""A search space, and the points in it that a search has yet to try."""

import math
from collections.abc import Mapping
from typing import Any

from optuna import Study, Trial
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import RandomSampler
from optuna.trial import FrozenTrial, TrialState
from recbole.config import Config

Distribution = CategoricalDistribution | IntDistribution | FloatDistribution
Point = Mapping[str, Any]


class SearchSpace:
    """For each setting, a list of choices, or `low` and `high` with an optional `log` or `step`."""

    def __init__(self, specs: Mapping[str, object]) -> None:
        self.axes = {key: _distribution(key, spec) for key, spec in specs.items()}
        self.size = math.prod(map(_count, self.axes.values()))

    def starting_point(self, config: Config) -> dict[str, Any]:
        """The present settings, where the space has them."""
        return {key: config[key] for key, axis in self.axes.items() if _holds(axis, config[key])}

    def ask(self, study: Study, seed: int) -> Trial:
        """A trial at a point that is new to the study, of which one must remain."""
        distributions: dict[str, BaseDistribution] = dict(self.axes)
        tried = {self._places(trial.params) for trial in finished_trials(study)}
        trial = study.ask(distributions)
        if self._places(trial.params) not in tried:
            return trial
        # TPE returns to good points, though a trial would give the same score again.
        repeat, point = study.tell(trial, state=TrialState.FAIL), trial.params
        draw = RandomSampler(seed).sample_independent
        while self._places(point) in tried:
            point = {key: draw(study, repeat, key, axis) for key, axis in self.axes.items()}
        study.enqueue_trial(point)
        return study.ask(distributions)

    def _places(self, point: Point) -> tuple[float, ...]:
        return tuple(_place(axis, point[key]) for key, axis in self.axes.items())


def finished_trials(study: Study) -> list[FrozenTrial]:
    """The trials that count: not those that were interrupted, or refused as repeats."""
    return study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.PRUNED))


def _distribution(key: str, spec: object) -> Distribution:
    if isinstance(spec, list) and spec:
        return CategoricalDistribution(spec)
    ends = {"low", "high"}
    if not (isinstance(spec, Mapping) and ends <= spec.keys() <= {*ends, "log", "step"}):
        raise ValueError(f"the space for {key} should be a list, or have low and high: {spec}")
    if not all(isinstance(value, int | float) for value in spec.values()):
        raise ValueError(f"the range for {key} should be of numbers: {spec}")
    whole = all(isinstance(value, int) for value in spec.values())
    return (IntDistribution if whole else FloatDistribution)(**spec)


def _place(axis: Distribution, value: Any) -> float:
    """A value's number on its axis, so that rounding cannot make one point look like two."""
    if isinstance(axis, CategoricalDistribution):
        return axis.to_internal_repr(value)
    return round((value - axis.low) / axis.step) if axis.step else value


def _count(axis: Distribution) -> float:
    if isinstance(axis, CategoricalDistribution):
        return len({_place(axis, choice) for choice in axis.choices})
    return 1 if axis.single() else _place(axis, axis.high) + 1 if axis.step else math.inf


def _holds(axis: Distribution, value: object) -> bool:
    if isinstance(axis, CategoricalDistribution):
        return value in axis.choices
    if not (isinstance(value, int | float) and axis.low <= value <= axis.high):
        return False
    return not axis.step or math.isclose(value, axis.low + _place(axis, value) * axis.step)
