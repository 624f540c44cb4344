"""What all our models share: a training graph, seeded draws, and a Scorer."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import ClassVar, Self

import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType
from torch import Tensor

from ..data.interactions import Interactions
from ..distributed.graph import ShardedGraph
from ..linalg.sampling import TripleSampler
from ..linalg.svd import TOLERANCE, Factors
from ..scorers.base import Scorer
from ..scorers.factors import FactorScorer
from .settings import Settings

Batch = Mapping[str, Tensor]  # RecBole's Interaction
State = Mapping[str, Tensor]
_SHARED_SPECTRA = 12


def interactions_of(dataset: Dataset) -> Interactions:
    """Return the rows of a built RecBole dataset: ours, RecBole's own, or one that was edited."""
    columns = dataset.inter_feat.interaction
    users, items = columns[dataset.uid_field], columns[dataset.iid_field]
    viewed = getattr(dataset, "viewed", None)
    if viewed is not None and viewed.users is users and viewed.items is items:
        return viewed
    ids = (dataset.field2id_token[field] for field in (dataset.uid_field, dataset.iid_field))
    times, values = columns.get(dataset.time_field), columns.get(dataset.config["RATING_FIELD"])
    times = None if times is None else times.double()
    return Interactions(users, items, next(ids), next(ids), times, values)


class GraphRecommender(GeneralRecommender):
    """A model of a users x items graph. Row 0 and column 0 are RecBole's padding."""

    input_type = InputType.PAIRWISE
    settings_class: ClassVar[type[Settings]] = Settings
    default_epochs: ClassVar[int] = 25
    """How long `Recommender.fit` trains when no validation rows choose that."""
    reads_events: ClassVar[bool] = False
    """Whether it reads a whole log, with its dislikes, repeats and catalogue, or only the likes."""
    needs_training = True
    saved_state: State | None = None
    """During `__init__`, the state that is being restored. It makes the SVD needless."""
    warm_start: Scorer | None = None
    """During `__init__`, an earlier fit on most of the same rows."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.settings = self.settings_class.read(config)
        self.seed: int = config["seed"]
        self.learning_rate: float = config["learning_rate"]
        self.generator = torch.Generator(self.device).manual_seed(self.seed)
        self.rows = interactions_of(dataset)
        self.sharded = ShardedGraph(self.rows, self.device, self.edge_weights())
        self.graph = self.sharded.local
        digest = list(bytes.fromhex(self.rows.fingerprint))
        self.register_buffer("fingerprint", torch.tensor(digest, dtype=torch.uint8))

    @classmethod
    def build(
        cls,
        config: Config,
        dataset: Dataset,
        saved_state: State | None = None,
        warm_start: Scorer | None = None,
    ) -> Self:
        """Return a model on its device: restored from a state, or helped by an earlier fit."""
        # RecBole fixes the arguments of `__init__`, so these are in place before it runs.
        model = cls.__new__(cls)
        model.__dict__.update(saved_state=saved_state, warm_start=warm_start)
        cls.__init__(model, config, dataset)
        del model.saved_state, model.warm_start
        if saved_state:
            model.load_state_dict(dict(saved_state))
        return model.to(model.device)

    @cached_property
    def scorer(self) -> Scorer:
        """The model as it stands, without RecBole. Training or loading makes a new one."""
        raise NotImplementedError

    def train(self, mode: bool = True) -> Self:
        if mode or self.training:
            self.__dict__.pop("scorer", None)
        return super().train(mode)

    @classmethod
    def scorer_agrees(cls) -> bool:
        """Return False for a subclass that changes RecBole's scores but not its Scorer's."""
        for ancestor in cls.__mro__:
            if "full_sort_predict" in vars(ancestor) or "scorer" in vars(ancestor):
                break
        return "scorer" in vars(ancestor)

    def edge_weights(self) -> Tensor | None:
        """Return a weight for each of `rows`, or None for a binary graph."""
        return None

    def decompose(
        self, dataset: Dataset, alpha: float, k: int, tolerance: float = TOLERANCE
    ) -> Factors:
        """Return the top k singular triplets of the graph, normalised by degree plus `alpha`."""
        shared = getattr(dataset, "spectra", None)  # tuning trials share one for each alpha
        if shared is not None and alpha in shared and len(shared[alpha].s) >= k:
            return Factors(*(part[..., :k].clone() for part in shared[alpha]))
        factors = self.sharded.svd(alpha, k, self.seed, tolerance)
        if shared is not None and (alpha in shared or len(shared) < _SHARED_SPECTRA):
            shared[alpha] = factors
        return factors

    def skip_training(self) -> None:
        """Declare the model complete. RecBole's Trainer still wants a parameter and a loss."""
        self.needs_training = False
        self.placeholder = torch.nn.Parameter(torch.zeros(1, device=self.device))

    def calculate_loss(self, interaction: Batch) -> Tensor:
        """Return zero, the loss of a model that has called `skip_training`."""
        return self.placeholder.sum() * 0

    def epoch_without_autograd(self, learning_rate: float) -> float | None:
        """Train for an epoch and return the mean loss, or return None to leave it to autograd."""
        return None

    @cached_property
    def sampler(self) -> TripleSampler:
        return TripleSampler(self.graph, self.generator)

    def draw_epoch(self) -> Tensor:
        """Return (3, n) users, their items and items they lack, with users drawn uniformly."""
        return self.sampler.by_user(self.graph.nnz)

    def batches(self, size: int) -> Iterator[dict[str, Tensor]]:
        """Yield an epoch in equal batches of at most `size` triples."""
        if not len(self.sampler.users):
            raise ValueError("every user has every item, so there is nothing to learn from")
        epoch = self.draw_epoch()
        # A short last batch would give its rows a huge step.
        for triples in epoch.tensor_split(math.ceil(epoch.shape[1] / size), dim=1):
            yield dict(zip((self.USER_ID, self.ITEM_ID, self.NEG_ITEM_ID), triples, strict=True))

    def triples(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return a batch's users, their items, and items that they lack."""
        return batch[self.USER_ID], batch[self.ITEM_ID], batch[self.NEG_ITEM_ID]

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: object) -> None:
        saved = state.get(prefix + "fingerprint")
        if saved is not None and saved.tolist() != self.fingerprint.tolist():
            raise ValueError("the checkpoint was trained on other data than this model was given")
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                del self.__dict__[name]
        super()._load_from_state_dict(state, prefix, *args)


class FactorRecommender(GraphRecommender):
    """A model whose scores are dot products of user and item vectors."""

    alpha = 0.0
    """What the model adds to a degree before normalising by it."""

    def forward(self) -> tuple[Tensor, Tensor]:
        """Return the (users, d) and (items, d) vectors, without noise."""
        raise NotImplementedError

    def item_messages(self) -> Tensor:
        """Return (items, d): what each item adds to a user's vector, before scaling by degree."""
        raise NotImplementedError

    @cached_property
    @torch.no_grad()
    def scorer(self) -> FactorScorer:
        # A vector may be a parameter itself, which training would change under the scorer.
        parameters = {value.untyped_storage().data_ptr() for value in self.parameters()}
        users, items, messages = (
            part.detach().clone() if part.untyped_storage().data_ptr() in parameters else part
            for part in (*self.forward(), self.item_messages())
        )
        return FactorScorer(self.graph, users, items, messages, self.alpha)

    def predict(self, interaction: Batch) -> Tensor:
        users, items = self._vectors()
        return (users[interaction[self.USER_ID]] * items[interaction[self.ITEM_ID]]).sum(1)

    def full_sort_predict(self, interaction: Batch) -> Tensor:
        users, items = self._vectors()
        return (users[interaction[self.USER_ID]] @ items.T).view(-1)

    def _vectors(self) -> tuple[Tensor, Tensor]:
        if self.training:
            return self.forward()
        return self.scorer.user_vectors, self.scorer.item_vectors
