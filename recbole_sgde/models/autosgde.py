"""AutoSGDE, this project's own model. docs/autosgde.md explains it."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field, PositiveInt
from recbole.config import Config
from recbole.data.dataset import Dataset
from torch import Tensor

from ..autosgde import training
from ..autosgde.scorer import AutoScorer
from ..autosgde.settings import AutoSettings
from .base import Batch, GraphRecommender, State
from .settings import Settings

_SCORER = "scorer."  # in a state, before the name of each of the scorer's arrays
_SCORES_AT_ONCE = 1 << 23


class AutoSGDESettings(Settings):
    """docs/autosgde.md explains these, and properties/model/AutoSGDE.yaml has their defaults."""

    n_components: PositiveInt
    shortlist_size: Annotated[int, Field(gt=0, le=20_000)]  # places in a list are 16-bit
    n_training_lists: PositiveInt


class AutoSGDE(GraphRecommender):
    """Learns to rank by hiding training rows, in the way that the protocol hides test rows."""

    settings_class = AutoSGDESettings
    settings: AutoSGDESettings
    reads_events = True
    without: tuple[str, ...] = ()
    """Feature groups to leave out, for ablations."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.skip_training()
        self._fitted = self._scorer_in(self.saved_state or {}) or training.fit(
            self.rows,
            self._task(config),
            AutoSettings(**self.settings.model_dump(), repeats=bool(config["repeatable"])),
            self.seed,
            self.device,
            self.warm_start if isinstance(self.warm_start, AutoScorer) else None,
            self.without,
        )

    @cached_property
    def scorer(self) -> AutoScorer:
        return self._fitted

    def full_sort_predict(self, interaction: Batch) -> Tensor:
        return self.scorer.scores(interaction[self.USER_ID]).view(-1)

    def predict(self, interaction: Batch) -> Tensor:
        users, rows = interaction[self.USER_ID].unique(return_inverse=True)
        items, step = interaction[self.ITEM_ID], max(1, _SCORES_AT_ONCE // self.n_items)
        scores = rows.float()
        for number, some in enumerate(users.split(step)):
            pairs = (rows // step == number).nonzero().squeeze(1)
            scores[pairs] = self.scorer.scores(some)[rows[pairs] % step, items[pairs]]
        return scores

    def _task(self, config: Config) -> Literal["random", "future", "next-item"]:
        """Return the way of hiding rows that is most like the split."""
        if config["protocol"] in ("future", "next-item"):
            return config["protocol"]
        plan = config["eval_args"]
        if self.rows.times is None or not (plan["order"] == "TO" or "TS" in plan["split"]):
            return "random"
        by_user = "LS" in plan["split"] or ("RS" in plan["split"] and plan["group_by"] == "user")
        return "next-item" if by_user else "future"

    def _scorer_in(self, state: State, prefix: str = _SCORER) -> AutoScorer | None:
        arrays = {
            name.removeprefix(prefix): array.to(self.device)
            for name, array in state.items()
            if name.startswith(prefix)
        }
        return AutoScorer.from_arrays(arrays, self.rows) if arrays else None

    def _save_to_state_dict(self, state: dict[str, Tensor], prefix: str, *args: object) -> None:
        super()._save_to_state_dict(state, prefix, *args)
        state.update((prefix + _SCORER + name, a) for name, a in self.scorer.arrays().items())

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: object) -> None:
        own = {name: a for name, a in state.items() if not name.startswith(prefix + _SCORER)}
        super()._load_from_state_dict(own, prefix, *args)
        self._fitted = self._scorer_in(state, prefix + _SCORER) or self._fitted
