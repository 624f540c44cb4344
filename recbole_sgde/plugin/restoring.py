"""The half of our trainer that saves a fit, goes back to one, and replaces its model."""

import copy

import torch
from recbole.data.dataset import Dataset
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.trainer import Trainer
from recbole.utils import init_seed, set_color

from ..data.files import FilePath
from ..models.base import GraphRecommender, State
from .checkpoints import Checkpoint, load_checkpoint, require_same_rows, save_checkpoint
from .dataset import Origin, origins
from .metrics import Metrics
from .stock import is_stock_run


class CheckpointingTrainer(Trainer):
    """After a refit, a checkpoint's config has `eval_step` 0, and so builds all training rows."""

    model: GeneralRecommender
    optimizer: torch.optim.Optimizer
    best_valid_result: Metrics | None
    part: Dataset | None = None
    """The rows that the model was last fitted on."""
    best_epochs = 0
    is_refitted = False

    def resume_checkpoint(self, resume_file: FilePath) -> None:
        """Go on from the epoch that a checkpoint holds."""
        checkpoint = load_checkpoint(resume_file, self.device)
        saved = checkpoint["config"]
        if not is_stock_run(saved) and saved["eval_step"] == 0 < self.config["eval_step"]:
            raise ValueError(
                f"{resume_file} is a fit on all training rows, so none are left to validate on: "
                "resume it with eval_step=0"
            )
        self._load_state(checkpoint)
        self.saved_model_file = str(resume_file)
        self.start_epoch = self.best_epochs = checkpoint["epoch"] + 1
        self.cur_step, self.best_valid_score = (
            checkpoint["cur_step"],
            checkpoint["best_valid_score"],
        )
        self.best_valid_result = checkpoint.get("best_valid_result")
        if checkpoint["optimizer"]:
            self.optimizer.load_state_dict(checkpoint["optimizer"])
        self.logger.info(f"Checkpoint loaded. Resume training from epoch {self.start_epoch}")

    def _load_best_model(self, file: FilePath, evaluated: Dataset) -> None:
        checkpoint = load_checkpoint(file, self.device)
        valid = [*getattr(evaluated, "earlier", ()), evaluated][:2][-1]
        whole = getattr(valid, "drawn_from", None)
        if whole and checkpoint["config"]["eval_step"] == 0 and not self.is_refitted:
            self._replace_model(whole, checkpoint["state_dict"])
        self._load_state(checkpoint)
        self.logger.info(f"Loading model structure and parameters from {file}")

    def _load_state(self, checkpoint: Checkpoint) -> None:
        require_same_rows(checkpoint, self._origin())
        self.model.load_state_dict(checkpoint["state_dict"])
        self.model.load_other_parameter(checkpoint.get("other_parameter"))

    def _replace_model(self, part: Dataset, state: State | None = None) -> None:
        """Build a new model on other rows. The old object becomes it, as the caller holds that."""
        old = self.model
        if isinstance(old, GraphRecommender):
            earlier = None if old.needs_training else old.scorer
            new = old.build(self.config, part, state, earlier)
        else:
            init_seed(self.config["seed"], self.config["reproducibility"])
            new = type(old)(self.config, part).to(self.device)
        old.__dict__ = new.__dict__
        self.part, self.is_refitted = part, True

    def _origin(self) -> Origin | None:
        origin = origins.get(self.config)
        if origin and self.is_refitted and self.part:
            return origin | {"train": self.part.rows.fingerprint}
        return origin

    def _save_checkpoint(self, epoch: int, verbose: bool = True, **options: object) -> None:
        if self.part is None:  # RecBole's own loop
            super()._save_checkpoint(epoch, verbose, **options)
            return
        config = copy.copy(self.config)
        config.final_config_dict = dict(config.final_config_dict, learning_rate=self.learning_rate)
        if self.is_refitted:
            config["eval_step"] = 0
        checkpoint = {
            "config": config,
            "origin": self._origin(),
            "epoch": epoch,
            "cur_step": 0,
            "best_valid_score": self.best_valid_score,
            "best_valid_result": self.best_valid_result,
            "state_dict": self.model.state_dict(),
            "other_parameter": self.model.other_parameter(),
            "optimizer": self.optimizer.state_dict() if "optimizer" in vars(self) else None,
        }
        save_checkpoint(checkpoint, self.saved_model_file, pickle_protocol=4)
        if verbose:
            self.logger.info(set_color("Saving current", "blue") + f": {self.saved_model_file}")
