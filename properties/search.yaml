# The default search spaces of tune. A list is a set of choices; a range has low and high.
SGDE: &sgde
  alpha: [1.0, 2.0, 3.0, 6.0, 12.0, 30.0]  # few values, so that trials share their SVDs
  n_components: {low: 16, high: 256, log: true}
  beta: {low: 0.0, high: 6.0, step: 0.5}
  reg_weight: {low: 1.0e-3, high: 0.1, log: true}
RSGDE: &rsgde
  <<: *sgde
  noise_std: {low: 0.002, high: 0.1, log: true}
CSGDE:
  <<: *rsgde
  user_cl_weight: [0.0, 0.03, 0.1, 0.3, 0.5]
  item_cl_weight: [0.0, 0.03, 0.1, 0.3, 0.5]
GDE:
  smooth_ratio: {low: 0.01, high: 0.3, log: true}
  beta: {low: 1.0, high: 5.0, step: 0.5}
  dropout_prob: [0.0, 0.1, 0.2, 0.5]
  loss_type: [adaptive, bpr]
  reg_weight: {low: 1.0e-3, high: 0.1, log: true}
GCNE: &lightgcn
  n_layers: {low: 1, high: 4}
  learning_rate: {low: 0.003, high: 0.03, log: true}
  reg_weight: {low: 1.0e-5, high: 0.3, log: true}

LightGCN: *lightgcn
BPR:
  learning_rate: {low: 5.0e-4, high: 0.01, log: true}
  embedding_size: [32, 64, 128]
  weight_decay: [0.0, 1.0e-6, 1.0e-5, 3.0e-5, 1.0e-4]
NGCF:
  learning_rate: {low: 5.0e-4, high: 0.01, log: true}
  message_dropout: [0.0, 0.1, 0.2]
  reg_weight: {low: 1.0e-6, high: 0.01, log: true}
SGL:
  learning_rate: {low: 0.003, high: 0.03, log: true}
  ssl_tau: [0.2, 0.5, 1.0]
  ssl_weight: {low: 0.002, high: 0.2, log: true}
ItemKNN:
  k: {low: 20, high: 2000, log: true}
  shrink: [0.0, 1.0, 10.0, 100.0]
EASE:
  reg_weight: {low: 10.0, high: 30000.0, log: true}
