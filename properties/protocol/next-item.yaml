# Each user's last item tests, by time and then by file order, against all items that they lack.
# The one before it validates.
eval_args:
  split: {LS: valid_and_test}  # for the log; the dataset applies the exact rule
  order: TO
  mode: full
metrics: [NDCG, Hit]
topk: [10]
valid_metric: NDCG@10
