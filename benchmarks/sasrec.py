"""RecBole's SASRec on the rows of the `next-item` protocol, for half an hour of training."""

import tempfile
import time
from pathlib import Path

import pandas as pd
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.sequential_recommender import SASRec
from recbole.trainer import Trainer
from recbole.utils import init_seed

import recbole_sgde  # noqa: F401  (its repairs let RecBole run on NumPy 2)

from .logs import ML_100K

_SECONDS = 1800


def sasrec_curve() -> list[dict[str, float]]:
    """After each epoch: the processor seconds of training so far, and both parts' NDCG@10."""
    rows = pd.read_csv(ML_100K, sep="\t").sort_values("timestamp:float", kind="stable")
    rows["timestamp:float"] = range(len(rows))  # RecBole's float32 would reorder the real times
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ordered").mkdir()
        rows.to_csv(Path(folder, "ordered", "ordered.inter"), sep="\t", index=False)
        settings = {
            "data_path": folder,
            "checkpoint_dir": folder,
            "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
            "train_neg_sample_args": None,
            "use_gpu": False,
        }
        config = Config("SASRec", "ordered", config_dict=settings)
        init_seed(config["seed"], True)
        torch.set_anomaly_enabled(False)  # importing RecBole's sequential models turns this on
        dataset = create_dataset(config)
        owned = torch.zeros(dataset.user_num, dataset.item_num, dtype=torch.bool)
        owned[dataset.inter_feat["user_id"].values, dataset.inter_feat["item_id"].values] = True
        train, valid, test = data_preparation(config, dataset)
        trainer = Trainer(config, SASRec(config, train.dataset))

    @torch.no_grad()
    def ndcg(part, *later) -> float:
        asked, history = part.dataset.inter_feat, owned.clone()
        for each in (part, *later):
            history[each.dataset.inter_feat["user_id"], each.dataset.inter_feat["item_id"]] = False
        history[:, 0] = True
        scores = trainer.model.eval().full_sort_predict(asked)
        scores.masked_fill_(history[asked["user_id"]], -torch.inf)
        places = (scores > scores.gather(1, asked["item_id"][:, None])).sum(1)
        return float(((places < 10) / (places + 2).log2()).mean())

    curve, seconds = [], 0.0
    while seconds < _SECONDS:
        start = time.process_time()
        trainer._train_epoch(train, len(curve))
        seconds += time.process_time() - start
        curve.append({"seconds": seconds, "valid": ndcg(valid, test), "test": ndcg(test)})
        print(curve[-1], flush=True)
    return curve
