# The GDE authors' 20% split of Pinterest, with their settings. They were not measured here.
models:
  GDE:
    {smooth_ratio: 0.2, beta: 4.0, dropout_prob: 0.2, loss_type: adaptive,
     learning_rate: 0.85, momentum: 0, train_batch_size: 256, epochs: 200, eval_step: 5}
