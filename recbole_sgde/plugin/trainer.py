"""One trainer for our models and RecBole's: choose the epochs, then refit where that is due."""

import math
import secrets
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from logging import getLogger
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from recbole.config import Config
from recbole.evaluator import Collector, Evaluator
from recbole.trainer import NCLTrainer, Trainer
from recbole.utils import (
    ModelType,
    WandbLogger,
    dict2str,
    get_local_time,
    get_tensorboard,
)
from tqdm import tqdm

from ..distributed.group import SINGLE_PROCESS
from ..models import GraphRecommender
from .checkpoints import CheckpointingTrainer
from .epochs import own_epoch
from .evaluation import ListEvaluation, scores_by_lists, unrounded
from .loaders import as_loader, part_of
from .repairs import load_checkpoint

Metrics = dict[str, float]
_SAVE_EVERY = 60  # seconds; a checkpoint can take longer to write than an epoch to train


class FastTrainer(CheckpointingTrainer):
    """Takes RecBole's loaders, or the parts of an `InteractionDataset` themselves.

    It creates no file or folder unless asked to save or to be verbose.
    """

    def __init__(self, config: Config, model: Any) -> None:
        self.config, self.model, self.logger = config, model, getLogger()
        self.team = config["team"] or SINGLE_PROCESS
        config["log_wandb"] = config["log_wandb"] and self.team.is_main
        self.wandblogger = WandbLogger(config)
        # What RecBole's inherited methods read.
        for key in (
            "learner",
            "learning_rate",
            "weight_decay",
            "clip_grad_norm",
            "enable_amp",
            "device",
            "checkpoint_dir",
            "valid_metric_bigger",
            "eval_type",
            "stopping_step",
            "eval_step",
        ):
            setattr(self, key, config[key])
        self.gpu_available = self.device.type == "cuda"
        self.enable_scaler = self.gpu_available and config["enable_scaler"]
        self.test_batch_size, self.item_tensor = config["eval_batch_size"], None
        self.eval_collector, self.evaluator = Collector(config), Evaluator(unrounded(config))

        self.epochs = 1 if model.type == ModelType.TRADITIONAL else config["epochs"]
        self.valid_metric = config["valid_metric"].lower()
        name = f"{config['model']}-{get_local_time()}-{secrets.token_hex(4)}.pth"
        self.saved_model_file = str(Path(config["checkpoint_dir"], name))
        self.start_epoch = self.cur_step = self.best_epochs = 0
        self.best_valid_score = -math.inf if self.valid_metric_bigger else math.inf
        self.best_valid_result: Metrics | None = None
        self.train_loss_dict: dict[int, float] = {}
        self.curve: list[tuple[int, float]] = []
        """The validation score after each number of epochs."""
        self.seconds: Counter[str] = Counter()
        self.evaluation: ListEvaluation | None = None
        self.loader: Any = None

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        """Built on first use: torch.optim takes longer to import than SGDE to train."""
        optimizer = self._build_optimizer()
        if isinstance(optimizer, torch.optim.SGD) and isinstance(self.model, GraphRecommender):
            optimizer.param_groups[0]["momentum"] = getattr(self.model.settings, "momentum", 0)
        return optimizer

    @cached_property
    def tensorboard(self) -> Any:
        return get_tensorboard(self.logger)

    def fit(
        self,
        train_data: Any,
        valid_data: Any = None,
        verbose: bool = True,
        saved: bool = True,
        show_progress: bool = False,
        callback_fn: Callable[[int, float], None] | None = None,
    ) -> tuple[float, Metrics | None]:
        """Leaves the model at its best epoch, or refitted on all training rows for that many."""
        self.choose_epochs(train_data, valid_data, verbose, saved, show_progress, callback_fn)
        if valid_data and getattr(part_of(valid_data), "drawn_from_training", False):
            with self.timed("refit"):
                self._start_afresh(part_of(train_data).followed_by(part_of(valid_data)))
                second = type(self)(self.config, self.model)
                second.epochs = self.best_epochs
                second.choose_epochs(self.rows, show_progress=show_progress)
                if "optimizer" in vars(second):
                    self.optimizer = second.optimizer
        if saved:
            self._save_checkpoint(self.best_epochs - 1, verbose)
        return self.best_valid_score, self.best_valid_result

    def choose_epochs(
        self,
        train_data: Any,
        valid_data: Any = None,
        verbose: bool = False,
        saved: bool = False,
        show_progress: bool = False,
        callback_fn: Callable[[int, float], None] | None = None,
    ) -> None:
        """Train until the validation score stops rising, and go back to the best epoch."""
        self.rows = part_of(train_data)
        validates = bool(valid_data) and self.eval_step > 0
        trains = self._trains() and self.start_epoch < self.epochs
        epochs = range(self.start_epoch + 1, self.epochs + 1) if trains else [self.start_epoch]
        best_state = self._snapshot() if self.start_epoch else None
        last_save = time.monotonic()
        with ExitStack() as stack:
            board = stack.enter_context(closing(self.tensorboard)) if verbose else None
            bar = tqdm(
                epochs,
                "Training",
                unit="epoch",
                leave=False,
                disable=None if show_progress else True,
            )
            for done in stack.enter_context(bar):
                report = {"train_loss": self._checked_epoch(train_data, done - 1)} if trains else {}
                if not validates:
                    self.best_epochs = done
                elif done % self.eval_step == 0 or done == epochs[-1]:
                    report |= self._validate(valid_data, done)
                    if self.best_epochs == done:
                        best_state = self._snapshot() if trains else None
                    if callback_fn:
                        callback_fn(done - 1, report[self.valid_metric])
                    bar.set_postfix({self.valid_metric: report[self.valid_metric]}, refresh=False)
                if board:
                    self._report(board, done, report)
                if (
                    saved
                    and self.best_epochs == done
                    and time.monotonic() > last_save + _SAVE_EVERY
                ):
                    self._save_checkpoint(done - 1, verbose)
                    last_save = time.monotonic()
                if self.cur_step > self.stopping_step:
                    break
        if best_state is not None:
            self.model.load_state_dict(best_state[0], strict=False)
            self.model.load_other_parameter(best_state[1])
        self.model.eval()

    def evaluate(
        self,
        eval_data: Any,
        load_best_model: bool = True,
        model_file: str | None = None,
        show_progress: bool = False,
    ) -> Metrics | None:
        if not eval_data:
            return None
        if load_best_model:
            self._restore(
                load_checkpoint(model_file or self.saved_model_file, self.device), eval_data
            )
        with self.timed("test"):
            result = self._rounded(self._measure(eval_data, show_progress))
        self.wandblogger.log_eval_metrics(result, head="eval")
        return result

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start  # type: ignore[assignment]

    def _trains(self) -> bool:
        """RecBole's closed-form models are complete once built, as some of ours are."""
        built_in = type(self.model).__module__.startswith("recbole.")
        complete = built_in and self.model.type == ModelType.TRADITIONAL
        return getattr(self.model, "needs_training", not complete)

    def _checked_epoch(self, train_data: Any, epoch: int) -> float:
        with self.timed("train"):
            self.model.train()
            loss = own_epoch(self.model, self.config, lambda: self.optimizer)
            if loss is None:
                loss = self._train_epoch(train_data, epoch)
        total = sum(loss) if isinstance(loss, tuple) else loss
        if not math.isfinite(total):
            raise ValueError(
                f"the loss diverged in epoch {epoch + 1}: "
                f"lower learning_rate from {self.learning_rate:g}"
            )
        self.train_loss_dict[epoch] = total
        return total

    def _train_epoch(self, train_data: Any, epoch_idx: int, *args: Any, **options: Any) -> Any:
        """RecBole's own epoch, over its own loader."""
        if self.loader is None or self.loader._dataset is not part_of(train_data):
            self.loader = as_loader(self.config, train_data)
        if self.config["train_neg_sample_args"].get("dynamic"):
            self.loader.get_model(self.model)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*GradScaler", FutureWarning)
            return super()._train_epoch(self.loader, epoch_idx, *args, **options)

    def _check_nan(self, loss: torch.Tensor) -> None:
        if not loss.isfinite():
            raise ValueError(f"the loss diverged: lower learning_rate from {self.learning_rate:g}")

    def _validate(self, valid_data: Any, epochs_done: int) -> Metrics:
        with self.timed("validate"):
            result = self._measure(valid_data)
        score, best = result[self.valid_metric], self.best_valid_score
        self.curve.append((epochs_done, score))
        self.cur_step += 1
        if score > best if self.valid_metric_bigger else score < best:  # a tie is no progress
            self.best_valid_score, self.best_valid_result = score, self._rounded(result)
            self.best_epochs, self.cur_step = epochs_done, 0
        return result

    def _measure(self, data: Any, show_progress: bool = False) -> Metrics:
        part = part_of(data)
        self.model.eval()
        if not scores_by_lists(self.config, part):
            if max(self.config["topk"]) > part.item_num:
                raise ValueError(
                    f"topk={self.config['topk']} is more than the {part.item_num - 1} items"
                )
            if trained_on := self.rows or next(iter(getattr(part, "earlier", ())), None):
                self.eval_collector.data_collect(SimpleNamespace(dataset=trained_on))
            return super().evaluate(as_loader(self.config, data), False, None, show_progress)
        if self.evaluation is None or self.evaluation.part is not part:
            self.evaluation = ListEvaluation(self.config, part)
        self.tot_item_num, self.item_tensor = part.item_num, part.get_item_feature().to(self.device)
        return self.evaluation.run(
            self.model, lambda users: self._full_sort_batch_eval((users, None, None, None))[1]
        )

    def _rounded(self, result: Metrics) -> Metrics:
        places = self.config["metric_decimal_place"]
        return {name: round(float(value), places) for name, value in result.items()}

    def _report(self, board: Any, epochs_done: int, report: Metrics) -> None:
        with tqdm.external_write_mode():
            self.logger.info(f"epoch {epochs_done}: {dict2str(self._rounded(report))}")
        for name, value in report.items():
            board.add_scalar(name, value, epochs_done)
        self.wandblogger.log_metrics({**report, "train_step": epochs_done}, head="train")


class FastNCLTrainer(NCLTrainer, FastTrainer):
    """NCL's trainer has a `fit` of its own only to cluster between epochs."""

    fit = FastTrainer.fit

    def _train_epoch(self, train_data: Any, epoch_idx: int, **options: Any) -> Any:
        if epoch_idx % self.num_m_step == 0:
            self.model.e_step()
        return super()._train_epoch(train_data, epoch_idx, **options)


def trainer_over(stock: type) -> type:
    """Our trainer, beneath whatever is particular to one of RecBole's."""
    if issubclass(stock, FastTrainer):
        return stock
    special = {Trainer: FastTrainer, NCLTrainer: FastNCLTrainer}
    return special.get(stock) or type(
        stock.__name__, (stock, FastTrainer), {"__module__": __name__}
    )
