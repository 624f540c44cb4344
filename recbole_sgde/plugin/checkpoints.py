"""Saving a fit, and going back to it. A checkpoint's config says what the model was fitted on."""

import copy
from pathlib import Path
from typing import Any

import torch
from recbole.config import Config
from recbole.trainer import Trainer
from recbole.utils import init_seed

from ..data.files import replacing
from ..models import GraphRecommender
from .loaders import part_of
from .repairs import load_checkpoint


class CheckpointingTrainer(Trainer):
    """The half of `FastTrainer` that keeps and restores states."""

    model: Any
    rows: Any = None
    """The rows that the model was last fitted on."""
    refitted = False

    def resume_checkpoint(self, resume_file: str | Path) -> None:
        checkpoint = load_checkpoint(resume_file, self.device)
        if checkpoint["config"]["refitted"]:
            raise ValueError(
                f"{resume_file} is a finished fit on all training rows: nothing is left to resume"
            )
        self._restore(checkpoint, None)
        self.saved_model_file = str(resume_file)
        self.start_epoch = self.best_epochs = checkpoint["epoch"] + 1
        self.best_valid_score = checkpoint["best_valid_score"]
        self.best_valid_result = checkpoint.get("best_valid_result")
        if checkpoint["optimizer"]:
            self.optimizer.load_state_dict(checkpoint["optimizer"])

    def _snapshot(self) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
        """Our models' buffers are large and never change in training."""
        ours = isinstance(self.model, GraphRecommender)
        state = dict(self.model.named_parameters()) if ours else self.model.state_dict()
        copies = {name: value.detach().clone() for name, value in state.items()}
        return copies, copy.deepcopy(self.model.other_parameter())

    def _start_afresh(self, rows: Any) -> None:
        """Build the model again on other rows, in place, because the caller holds it."""
        if isinstance(self.model, GraphRecommender):
            self.config["inherited"] = self.model.kept_in_refit()
        else:
            init_seed(self.config["seed"], self.config["reproducibility"])
        vars(self.model).clear()
        type(self.model).__init__(self.model, self.config, rows)
        self.model.to(self.device)
        self.rows, self.refitted = rows, True

    def _restore(self, checkpoint: dict[str, Any], eval_data: Any) -> None:
        saved, own = checkpoint["config"], self.config
        require_same_split(saved, own)
        if saved["refitted"] and not (self.refitted or own["refitted"]):
            train, valid = [*part_of(eval_data).earlier, part_of(eval_data)][:2]
            own["restoring"] = True
            self._start_afresh(train.followed_by(valid))
        self.model.load_state_dict(checkpoint["state_dict"])
        self.model.load_other_parameter(checkpoint.get("other_parameter"))

    def _save_checkpoint(self, epoch: int, verbose: bool = True) -> None:
        if not self.team.is_main:
            return
        ours = isinstance(self.model, GraphRecommender)
        checkpoint = {
            "config": saved_config(self.config, self.refitted),
            "epoch": epoch,
            "cur_step": 0,
            "best_valid_score": self.best_valid_score,
            "best_valid_result": self.best_valid_result,
            "state_dict": self.model.whole_state(self.rows) if ours else self.model.state_dict(),
            "other_parameter": self.model.other_parameter(),
            "optimizer": self.optimizer.state_dict() if "optimizer" in vars(self) else None,
        }
        with replacing(self.saved_model_file) as draft:
            torch.save(checkpoint, draft, pickle_protocol=4)
        if verbose:
            self.logger.info(f"Saved {self.saved_model_file}")


def saved_config(config: Config, refitted: bool) -> Config:
    """A copy that loads in one process and from any folder.

    After a refit, the dataset that it builds gives the model all training rows.
    """
    saved = copy.copy(config)
    saved.final_config_dict = {
        **config.final_config_dict,
        "team": None,
        "refitted": refitted,
        "data_root": str(Path(config["data_root"]).resolve()),
    }
    return saved


def require_same_split(saved: Config, own: Config) -> None:
    plans = saved["eval_args"], own["eval_args"]
    same = [saved[key] == own[key] for key in ("data_digest", "seed", "protocol")]
    if not all(same + [plans[0][key] == plans[1][key] for key in ("split", "order", "group_by")]):
        raise ValueError("the checkpoint was trained on other data, or another split or seed")
