import numpy as np
def latest_of_repeats(users, items, priorities):
    keys = users.astype(np.int64) << 32 | items
    ordered = np.sort(keys)
    keep = np.ones(len(keys), dtype=bool)
    if (ordered[1:] == ordered[:-1]).any():
        order = np.lexsort([*priorities, keys])
        keep[order[:-1][ordered[1:] == ordered[:-1]]] = False
    return keep
