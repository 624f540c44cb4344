"""Is one model better than another, user by user?"""

from collections.abc import Mapping

import numpy as np
import scipy.stats


def paired_p_value(scores: np.ndarray, reference: np.ndarray) -> float:
    """Two-sided paired t-test."""
    differences = scores - reference
    if len(differences) < 2 or not differences.any():
        return 1.0
    if np.allclose(differences, differences[0], rtol=1e-9, atol=0):
        return 0.0
    return float(scipy.stats.ttest_rel(scores, reference).pvalue)


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """Holm's correction: the chance of any false finding stays below the threshold."""
    names = sorted(p_values, key=p_values.__getitem__)
    scaled = [p_values[name] * (len(names) - place) for place, name in enumerate(names)]
    return dict(zip(names, np.minimum(np.maximum.accumulate(scaled), 1.0).tolist(), strict=True))
