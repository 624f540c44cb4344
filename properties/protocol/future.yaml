# The rows after the time by which 90% have happened test. Validation rows come from the rest by the
# same rule. Users without a training row are reported apart.
eval_args:
  split: {RS: [0.9, 0, 0.1]}  # for the log; the dataset applies the exact rule
  group_by: none
  order: TO
  mode: full
metrics: [NDCG, Recall, Hit]
topk: [10]
valid_metric: NDCG@10
