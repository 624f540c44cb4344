GCNE:
  train_batch_size: 16384
  learning_rate: 0.0162
  stopping_step: 5
  epochs: 100
  n_layers: 3
  reg_weight: 4.19e-05
ItemKNN:
  k: 1302
  shrink: 100.0
BPR:
  train_batch_size: 8192
  learning_rate: 0.00307
  stopping_step: 5
  embedding_size: 32
  weight_decay: 0.0
EASE:
  reg_weight: 1280.0
LightGCN:
  train_batch_size: 16384
  learning_rate: 0.0162
  stopping_step: 5
  epochs: 100
  n_layers: 3
  reg_weight: 4.19e-05
SGL:
  train_batch_size: 4096
  learning_rate: 0.02
  stopping_step: 3
  epochs: 10
  n_layers: 2
