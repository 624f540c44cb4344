# Peng et al.: floor(0.2 n) of each user's n rows train, at least one, and the rest test.
eval_args:
  split: {RS: [0.2, 0, 0.8]}  # for the log; the dataset applies the exact rule
  order: RO
  mode: full
metrics: [NDCG, Recall, CappedRecall]
topk: [10, 20]
valid_metric: NDCG@20
