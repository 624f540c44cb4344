# Chosen on the validation rows of a Book-Crossing subset. The paper's subset was not measured.
models:
  GCNE:
    {n_layers: 3, reg_weight: 0.1, learning_rate: 0.02, train_batch_size: 16384,
     eval_step: 3, stopping_step: 4}
