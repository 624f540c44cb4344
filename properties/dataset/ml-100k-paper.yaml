# The GDE authors' 20% split of MovieLens 100K, with their settings. They were not retuned.
models:
  GDE:
    {smooth_ratio: 0.2, rough_ratio: 0.002, beta: 4.0, dropout_prob: 0.2, loss_type: bpr,
     learning_rate: 2.0, momentum: 0, train_batch_size: 256, epochs: 50, eval_step: 5}
