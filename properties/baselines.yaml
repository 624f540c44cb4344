# Where compare and tune start RecBole's usual baselines. A single run keeps RecBole's defaults.
# RecBole's rate of 0.001 leaves these models short of their best after 300 epochs.
BPR: {learning_rate: 0.002, train_batch_size: 4096}
LightGCN: {n_layers: 3, reg_weight: 1.0e-4, learning_rate: 0.005, train_batch_size: 4096}
NGCF: {learning_rate: 0.002, train_batch_size: 4096}
SGL: {learning_rate: 0.005, train_batch_size: 4096, ssl_tau: 0.5, ssl_weight: 0.02}
ItemKNN: {k: 200, shrink: 10.0}
EASE: {reg_weight: 500.0}
