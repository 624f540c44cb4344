"""The configuration inside a checkpoint, which says what the model was fitted on."""

import copy
from pathlib import Path

from recbole.config import Config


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
