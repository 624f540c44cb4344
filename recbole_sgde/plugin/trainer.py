"""One trainer for our models and RecBole's: choose the epochs, then refit where that is due."""

import copy
import math
import secrets
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from logging import getLogger
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from recbole.config import Config
from recbole.data.dataloader import AbstractDataLoader
from recbole.data.dataset import Dataset
from recbole.evaluator import Collector
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.trainer import NCLTrainer, Trainer
from recbole.utils import ModelType, WandbLogger, dict2str, get_local_time, get_tensorboard
from tqdm import tqdm

from ..models.base import GraphRecommender
from ..models.settings import draws_plain_negatives
from .epochs import own_epoch
from .evaluation import ListEvaluation, scores_by_lists
from .loaders import Data, as_loader, part_of
from .metrics import Metrics, precise_evaluator, rounded
from .restoring import CheckpointingTrainer
from .stock import is_stock_run

Callback = Callable[[int, float], None]
_SAVE_EVERY = 60  # seconds; a checkpoint can take longer to write than an epoch to train
_COPIED_SETTINGS = (  # what RecBole's inherited methods read
    *("learner", "learning_rate", "weight_decay", "clip_grad_norm", "enable_amp", "device"),
    *("checkpoint_dir", "valid_metric_bigger", "eval_type", "stopping_step", "eval_step"),
)


class FastTrainer(CheckpointingTrainer):
    """Takes RecBole's loaders, or the parts of an `InteractionDataset` themselves.

    A stock run goes through RecBole's own loop, and only its evaluation is ours. Any other creates
    no file or folder unless asked to save or to be verbose.
    """

    def __init__(self, config: Config, model: GeneralRecommender) -> None:
        if is_stock_run(config):
            super().__init__(config, model)
        else:
            self._init_without_side_effects(config, model)
        self.epochs = 1 if model.type == ModelType.TRADITIONAL else config["epochs"]
        name = f"{config['model']}-{get_local_time()}-{secrets.token_hex(4)}.pth"
        self.saved_model_file = str(Path(config["checkpoint_dir"], name))
        self.curve: list[tuple[int, float]] = []
        """The validation score after each number of epochs."""
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.evaluation: ListEvaluation | None = None
        self.loader: AbstractDataLoader | None = None

    def _init_without_side_effects(self, config: Config, model: GeneralRecommender) -> None:
        self.config, self.model, self.logger = config, model, getLogger()
        self.wandblogger = WandbLogger(config)
        self.__dict__.update({key: config[key] for key in _COPIED_SETTINGS})
        if isinstance(model, GraphRecommender):
            self.learning_rate = model.learning_rate
        self.gpu_available = self.device.type == "cuda"
        self.enable_scaler = self.gpu_available and config["enable_scaler"]
        self.test_batch_size, self.item_tensor = config["eval_batch_size"], None
        self.eval_collector, self.evaluator = Collector(config), precise_evaluator(config)
        self.valid_metric = config["valid_metric"].lower()
        self.start_epoch = self.cur_step = 0
        self.best_valid_score = -math.inf if self.valid_metric_bigger else math.inf
        self.best_valid_result = None
        self.train_loss_dict: dict[int, float] = {}

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:  # type: ignore[override]
        """Built on first use: torch.optim takes longer to import than SGDE to train."""
        optimizer = self._build_optimizer()
        if isinstance(optimizer, torch.optim.SGD) and isinstance(self.model, GraphRecommender):
            optimizer.param_groups[0]["momentum"] = getattr(self.model.settings, "momentum", 0)
        return optimizer

    @cached_property
    def tensorboard(self) -> Any:
        return get_tensorboard(self.logger)

    @property
    def trains(self) -> bool:
        """False for a model that is complete once built."""
        built_in = type(self.model).__module__.startswith("recbole.")
        complete = built_in and self.model.type == ModelType.TRADITIONAL
        return getattr(self.model, "needs_training", not complete)

    def fit(
        self,
        train_data: Data,
        valid_data: Data | None = None,
        verbose: bool = True,
        saved: bool = True,
        show_progress: bool = False,
        callback_fn: Callback | None = None,
    ) -> tuple[float, Metrics | None]:
        """Leave the model at its best epoch, or refitted on all training rows for that many."""
        arguments = (train_data, valid_data, verbose, saved, show_progress, callback_fn)
        whole = getattr(part_of(valid_data), "drawn_from", None) if valid_data else None
        if is_stock_run(self.config) and whole is None:
            return self._stock_fit(*arguments)
        self.choose_epochs(*arguments)
        if whole is not None:
            self.refit(whole, show_progress)
        if saved:
            self._save_checkpoint(self.best_epochs - 1, verbose)
        return self.best_valid_score, self.best_valid_result

    _stock_fit = Trainer.fit

    def refit(self, part: Dataset, show_progress: bool = False) -> None:
        """Fit a new model on `part` for the epochs that were chosen, in the old one's place."""
        with self.timed("refit"):
            self._replace_model(part)
            second = type(self)(self.config, self.model)
            second.epochs, second.learning_rate = self.best_epochs, self.learning_rate
            second.choose_epochs(part, show_progress=show_progress)
            if "optimizer" in vars(second):
                self.optimizer = second.optimizer

    def choose_epochs(
        self,
        train_data: Data,
        valid_data: Data | None = None,
        verbose: bool = False,
        saved: bool = False,
        show_progress: bool = False,
        callback_fn: Callback | None = None,
    ) -> None:
        """Train until the validation score stops rising, and go back to the best epoch."""
        self.part = part_of(train_data)
        trains = self.trains and self.start_epoch < self.epochs
        epochs = range(self.start_epoch + 1, self.epochs + 1) if trains else [self.start_epoch]
        best_state = self._snapshot() if self.start_epoch else None
        last_save, hidden = time.monotonic(), None if show_progress else True
        with tqdm(epochs, "Training", unit="epoch", leave=False, disable=hidden) as bar:
            for done in bar:
                if trains:
                    self._checked_epoch(train_data, done - 1, verbose)
                if not (valid_data and self.eval_step > 0):
                    self.best_epochs = done
                elif done % self.eval_step == 0 or (done == epochs[-1] and self._validates_last()):
                    score = self._validate(valid_data, done, verbose)
                    if self.best_epochs == done:
                        best_state = self._snapshot() if trains else None
                    if callback_fn:
                        callback_fn(done - 1, score)
                    bar.set_postfix({self.valid_metric: score}, refresh=False)
                is_due = time.monotonic() > last_save + _SAVE_EVERY
                if saved and self.best_epochs == done and is_due:
                    self._save_checkpoint(done - 1, verbose)
                    last_save = time.monotonic()
                if self.cur_step > self.stopping_step:
                    break
        if verbose:
            self._add_hparam_to_tensorboard(self.best_valid_score)
            self.tensorboard.close()
        if best_state is not None:
            self.model.load_state_dict(best_state[0], strict=False)
            self.model.load_other_parameter(best_state[1])
        self.model.eval()

    def evaluate(
        self,
        eval_data: Data,
        load_best_model: bool = True,
        model_file: str | None = None,
        show_progress: bool = False,
    ) -> Metrics | None:
        """Return the metrics on a part, of the model as it is or as a checkpoint has it."""
        if not eval_data:
            return None
        if load_best_model:
            self._load_best_model(model_file or self.saved_model_file, part_of(eval_data))
        with self.timed("test"):
            return rounded(self.config, self._measure(eval_data, show_progress))

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        """Add the block's time to `seconds[stage]`."""
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start

    def _validates_last(self) -> bool:
        """Return whether a last epoch between two steps is validated. RecBole's models' is not."""
        return isinstance(self.model, GraphRecommender) or not self.curve

    def _snapshot(self) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
        # Our models' buffers are large, and never change in training.
        ours = isinstance(self.model, GraphRecommender)
        state = dict(self.model.named_parameters()) if ours else self.model.state_dict()
        copies = {name: value.detach().clone() for name, value in state.items()}
        return copies, copy.deepcopy(self.model.other_parameter())

    def _checked_epoch(self, train_data: Data, epoch: int, verbose: bool = False) -> float:
        start, plain = time.time(), draws_plain_negatives(self.config["train_neg_sample_args"])
        with self.timed("train"):
            self.model.train()
            if isinstance(self.model, GraphRecommender) and plain:
                loss = own_epoch(
                    self.model, self.config, self.learning_rate, lambda: self.optimizer
                )
            else:
                loss = self._train_epoch(train_data, epoch)
        total = self.train_loss_dict[epoch] = sum(loss) if isinstance(loss, tuple) else loss
        if not math.isfinite(total):
            raise ValueError(
                f"the loss diverged in epoch {epoch + 1}: "
                f"lower learning_rate from {self.learning_rate:g}"
            )
        steps = {"epoch": epoch, "train_loss": loss, "train_step": epoch}
        self.wandblogger.log_metrics(steps, head="train")
        if verbose:
            self._log(self._generate_train_loss_output(epoch, start, time.time(), loss))
            self._add_train_loss_to_tensorboard(epoch, loss)
        return total

    def _train_epoch(self, train_data: Data, epoch_idx: int, *args: Any, **options: Any) -> Any:
        if self.loader is None or self.loader._dataset is not part_of(train_data):
            self.loader = as_loader(self.config, train_data)
        loader = train_data if isinstance(train_data, AbstractDataLoader) else self.loader
        if self.config["train_neg_sample_args"].get("dynamic"):
            loader.get_model(self.model)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*GradScaler", FutureWarning)
            return super()._train_epoch(loader, epoch_idx, *args, **options)

    def _check_nan(self, loss: torch.Tensor) -> None:
        if loss.isnan():
            raise ValueError(f"the loss diverged: lower learning_rate from {self.learning_rate:g}")

    def _validate(self, valid_data: Data, epochs_done: int, verbose: bool) -> float:
        with self.timed("validate"):
            result = self._measure(valid_data)
        score, best = result[self.valid_metric], self.best_valid_score
        shown = rounded(self.config, result)
        self.wandblogger.log_metrics({**shown, "valid_step": len(self.curve)}, head="valid")
        if verbose:
            self._log(f"epoch {max(epochs_done - 1, 0)} valid result: {dict2str(shown)}")
            self.tensorboard.add_scalar("Vaild_score", score, max(epochs_done - 1, 0))  # sic
        self.curve.append((epochs_done, float(score)))
        self.cur_step += 1
        if score > best if self.valid_metric_bigger else score < best:  # a tie is no progress
            self.best_valid_score, self.best_valid_result = float(score), shown
            self.best_epochs, self.cur_step = epochs_done, 0
        return float(score)

    def _measure(self, data: Data, show_progress: bool = False) -> Metrics:
        part = part_of(data)
        self.model.eval()
        if not scores_by_lists(self.config, part):
            if max(self.config["topk"]) > part.item_num and self.eval_type.name == "RANKING":
                raise ValueError(
                    f"topk={self.config['topk']} is more than the {part.item_num - 1} items"
                )
            if trained_on := self.part or next(iter(getattr(part, "earlier", ())), None):
                self.eval_collector.data_collect(SimpleNamespace(dataset=trained_on))
            return super().evaluate(as_loader(self.config, data), False, None, show_progress)
        if self.evaluation is None or self.evaluation.part is not part:
            self.evaluation = ListEvaluation(self.config, part)
        self.tot_item_num, self.item_tensor = part.item_num, part.get_item_feature().to(self.device)
        result = self.evaluation.run(
            self.model, lambda users: self._full_sort_batch_eval((users, None, None, None))[1]
        )
        self.wandblogger.log_eval_metrics(rounded(self.config, result), head="eval")
        return result

    def _log(self, line: str) -> None:
        with tqdm.external_write_mode():
            self.logger.info(line)


class FastNCLTrainer(NCLTrainer, FastTrainer):
    """NCL's trainer has a `fit` of its own only to cluster between epochs."""

    fit, _stock_fit = FastTrainer.fit, NCLTrainer.fit

    def _checked_epoch(self, train_data: Data, epoch: int, verbose: bool = False) -> float:
        if epoch % self.num_m_step == 0:
            self.model.e_step()
        return super()._checked_epoch(train_data, epoch, verbose)


def trainer_over(stock: type) -> type[FastTrainer]:
    """Return our trainer, beneath whatever is particular to one of RecBole's."""
    if issubclass(stock, FastTrainer):
        return stock
    special = {Trainer: FastTrainer, NCLTrainer: FastNCLTrainer}
    return special.get(stock) or type(
        stock.__name__, (stock, FastTrainer), {"__module__": __name__}
    )


def attach_to_trainer() -> None:
    """Let RecBole's own Trainer ask one of our models for its rate, and whether it trains."""
    build_optimizer = Trainer._build_optimizer

    def build_for_model(self: Trainer, **options: Any) -> torch.optim.Optimizer:
        if isinstance(self.model, GraphRecommender):
            if self.learning_rate == "auto":
                self.learning_rate = self.model.learning_rate
            if not self.model.needs_training:
                self.epochs, self.eval_step = 1, min(self.eval_step, 1)
        return build_optimizer(self, **options)

    Trainer._build_optimizer = build_for_model
