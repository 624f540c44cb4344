# The GDE authors' 20% split of CiteULike, with their settings. They were not measured here.
models:
  GDE:
    {smooth_ratio: 0.3, beta: 5.0, dropout_prob: 0.3, loss_type: adaptive,
     learning_rate: 0.02, momentum: 0, train_batch_size: 256, epochs: 200, eval_step: 5}
