# Cai et al.: each user's last item tests and the one before validates, each against 99 distinct
# unseen items that the seed fixes. Without timestamps, the seed orders the rows.
eval_args:
  split: {LS: valid_and_test}
  order: TO
  mode: uni99
metrics: [Recall, NDCG]
topk: [10]
valid_metric: NDCG@10
