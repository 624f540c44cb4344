# Defaults for a dataset without a property file.
smooth_ratio: 0.05   # smoothest eigenvectors kept, as a share of each side's nodes
rough_ratio: 0.0     # roughest eigenvectors kept
beta: 3.0            # weights are exp(beta * eigenvalue)
embedding_size: 64
dropout_prob: 0.5    # share of the filter's entries dropped in training
loss_type: adaptive  # adaptive or bpr
reg_weight: 0.01     # L2 on the batch's embeddings
average_steps: true  # score with a running average of the weights; the authors take the last

learner: auto        # Adam; or SGD, if a learning_rate or momentum is given
learning_rate: auto  # from the filter
momentum: 0.9        # of SGD; the authors use none, and many more steps
train_batch_size: 8192
epochs: 200
