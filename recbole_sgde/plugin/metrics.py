"""The recall that the SGDE paper prints."""

import numpy as np
from recbole.evaluator.base_metric import TopkMetric
from recbole.evaluator.collector import DataStruct


class CappedRecall(TopkMetric):
    """Hits in the top k, over the most that there could be: min(k, the user's test items)."""

    def calculate_metric(self, dataobject: DataStruct) -> dict[str, float]:
        return self.topk_result("cappedrecall", self.metric_info(*self.used_info(dataobject)))

    def metric_info(self, pos_index: np.ndarray, pos_len: np.ndarray) -> np.ndarray:
        ranks = np.arange(1, pos_index.shape[1] + 1)
        return pos_index.cumsum(axis=1) / np.minimum(pos_len[:, None], ranks)
