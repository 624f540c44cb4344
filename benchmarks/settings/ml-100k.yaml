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
GCNE:
  train_batch_size: 16384
  learning_rate: 0.0283
  stopping_step: 5
  epochs: 100
  n_layers: 3
  reg_weight: 0.0704
ItemKNN:
  k: 200
  shrink: 10.0
BPR:
  train_batch_size: 8192
  learning_rate: 0.00183
  stopping_step: 5
  embedding_size: 128
  weight_decay: 1.0e-06
EASE:
  reg_weight: 377.0
LightGCN:
  train_batch_size: 16384
  learning_rate: 0.02
  stopping_step: 5
  epochs: 100
  n_layers: 2
  reg_weight: 0.0001
SGL:
  train_batch_size: 4096
  learning_rate: 0.02
  stopping_step: 3
  epochs: 30
  n_layers: 2
  ssl_tau: 0.5
  ssl_weight: 0.02
GDE:
  eval_step: 3
  stopping_step: 4
  epochs: 60
  smooth_ratio: 0.24
  beta: 1.0
  dropout_prob: 0.5
  loss_type: adaptive
  reg_weight: 0.00529
