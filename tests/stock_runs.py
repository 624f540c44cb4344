"""Started by test_no_harm: RecBole's own models, with or without the plugin, as JSON.

`python stock_runs.py train|reload with|without [FOLDER]` keeps each case in its own subfolder.
"""

import contextlib
import json
import logging
import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import scipy.sparse
import torch

TIMES = {"inter": ["user_id", "item_id", "timestamp"]}
COVERAGE = ["MRR", "ItemCoverage", "AveragePopularity", "GiniIndex"]
CASES = {
    "plain": ("BPR", {}),
    "between steps": ("BPR", {"eval_step": 2, "epochs": 5, "learning_rate": 0.02}),
    "popular negatives": (
        "BPR",
        {"train_neg_sample_args": {"distribution": "popularity"}, "eval_args": {"mode": "pop5"}},
    ),
    "repeatable": ("BPR", {"dataset": "repeats", "repeatable": True}),
    "repeatable and popular": (
        "BPR",
        {"repeatable": True, "train_neg_sample_args": {"distribution": "popularity"}},
    ),
    "merged by RecBole": (
        "BPR",
        {"dataset": "repeats", "rm_dup_inter": "first", "load_col": TIMES},
    ),
    "no validation": ("BPR", {"eval_args": {"split": {"RS": [8, 0, 2]}}}),
    "by time": ("LightGCN", {"eval_args": {"order": "TO", "group_by": "none"}, "load_col": TIMES}),
    "leave one out": ("NeuMF", {"eval_args": {"split": {"LS": "valid_and_test"}, "mode": "uni9"}}),
    "ties": ("ItemKNN", {"k": 2, "metrics": COVERAGE, "topk": [40], "valid_metric": "MRR@40"}),
    "closed form": ("EASE", {"user_inter_num_interval": "[12,inf)"}),
    "own trainer": ("RecVAE", {"hidden_dimension": 8, "latent_dimension": 4}),
    "random": ("Random", {}),
    "sequential": (
        "GRU4Rec",
        {"load_col": TIMES, "train_neg_sample_args": None, "MAX_ITEM_LIST_LENGTH": 3},
    ),
}


def make_recbole_run():
    """The least that a project needs today for RecBole to run at all."""
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
    sys.modules["ray"] = SimpleNamespace(tune=None)
    vars(np).update(float=float, float_=np.float64, complex_=np.complex128, unicode_=np.str_)
    scipy.sparse.dok_matrix._update = lambda self, entries: self._dict.update(entries)
    from recbole.evaluator import Collector, DataStruct

    def get_data_struct(self):
        held, struct = self.data_struct._data_dict, DataStruct()
        struct._data_dict.update(held)
        for key in [key for key in held if key.startswith("rec.")]:
            del held[key]
        return struct

    Collector.get_data_struct = get_data_struct


def rows(loaders):
    parts = [loader._dataset.inter_feat for loader in loaders]
    return [{name: part[name].flatten().tolist() for name in part.columns} for part in parts]


def train(model, settings, data_path):
    from recbole.config import Config
    from recbole.data import create_dataset, data_preparation
    from recbole.utils import get_trainer, init_seed
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    settings = {"dataset": "toy", "epochs": 2, "data_path": data_path, **settings}
    config = Config(model, config_dict=settings)
    logging.basicConfig(filename="log.txt", format="%(message)s", level="INFO", force=True)
    init_seed(config["seed"], True)  # once: later draws depend on those of the split
    dataset = create_dataset(config)
    logging.info(f"{config}{dataset}")
    loaders = data_preparation(config, dataset)
    fitted = config.model_class(config, loaders[0]._dataset)
    trainer = get_trainer(config["MODEL_TYPE"], model)(config, fitted)
    logging.info([trainer.fit(*loaders[:2]), trainer.evaluate(loaders[2])])
    log = Path("log.txt").read_text().replace(trainer.saved_model_file, "FILE")
    trainer.tensorboard.close()
    board = EventAccumulator(trainer.tensorboard.log_dir).Reload()
    checkpoint = torch.load(trainer.saved_model_file, weights_only=False)
    return {
        "rows": rows(loaders),
        "log": re.sub(r"\d+\.\d\ds", "TIME", log).splitlines(),
        "board": {tag: [e.value for e in board.Scalars(tag)] for tag in board.Tags()["scalars"]},
        "hparams": len([*Path(trainer.tensorboard.log_dir).iterdir()]),
        "checkpoint": [
            sorted(checkpoint.keys() - {"origin"}),
            str(checkpoint["config"]),
            checkpoint["epoch"],
            {name: value.double().sum().item() for name, value in checkpoint["state_dict"].items()},
        ],
    }


def reload():
    from recbole.quick_start import load_data_and_model
    from recbole.utils import get_trainer

    config, model, _, *loaders = load_data_and_model(next(Path("saved").iterdir()))
    trainer = get_trainer(config["MODEL_TYPE"], config["model"])(config, model)
    trainer.eval_collector.data_collect(loaders[0])
    return {"rows": rows(loaders), "test": trainer.evaluate(loaders[2], load_best_model=False)}


if __name__ == "__main__":
    (step, plugin, folder), sys.argv = sys.argv[1:], sys.argv[:1]
    make_recbole_run() if plugin == "without" else __import__("recbole_sgde")
    data_path, results = str(Path("dataset").resolve()), {}
    for name, case in CASES.items():
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        with contextlib.chdir(Path(folder, name)):
            results[name] = train(*case, data_path) if step == "train" else reload()
    Path(f"{step}-{plugin}-{folder}.json").write_text(json.dumps(results))
