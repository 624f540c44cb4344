# For RecBole's split, the winners of `recbole-sgde tune`; docs/benchmarks.md has the budgets.
models:
  SGDE:
    stopping_step: 2
    epochs: 25
    alpha: 2.0
    n_components: 64
    beta: 1.0
    reg_weight: 0.00166
  RSGDE:
    stopping_step: 2
    epochs: 25
    alpha: 2.0
    n_components: 64
    beta: 1.0
    reg_weight: 0.00166
    noise_std: 0.00207
  CSGDE:
    stopping_step: 2
    epochs: 25
    alpha: 2.0
    n_components: 64
    beta: 1.0
    reg_weight: 0.00166
    noise_std: 0.00207
    user_cl_weight: 0.0
    item_cl_weight: 0.3
  GDE:
    eval_step: 3
    stopping_step: 4
    epochs: 60
    smooth_ratio: 0.24
    beta: 1.0
    dropout_prob: 0.5
    loss_type: adaptive
    reg_weight: 0.00529
  GCNE:
    train_batch_size: 16384
    learning_rate: 0.0283
    stopping_step: 5
    epochs: 100
    n_layers: 3
    reg_weight: 0.0704
protocols:
  sgde-paper: ml-100k-paper
