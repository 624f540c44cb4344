# Defaults for a dataset without a property file.
embedding_size: 64
n_layers: 2
propagation: light  # light (equation 2) or ngcf (equation 4)
use_ratings: true   # false weighs every edge 1, which is LightGCN
reg_weight: 1.0e-4  # L2 on the batch's first-layer embeddings
normalize_all: ~    # RecBole's ml-100k file would rescale one star to 0

learner: adam
learning_rate: 0.005
train_batch_size: 4096
