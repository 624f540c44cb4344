# Defaults for a dataset without a property file. RSGDE and CSGDE inherit them.
n_components: 64        # K, the number of singular triplets
alpha: 3.0              # added to every degree; a larger value sharpens the spectrum
weighting: exp          # exp, power, polynomial, log or inverse
beta: 2.0               # the weighting function's parameter
learn_projection: true  # false keeps W = I and skips training
embedding_size: 64      # d, the width of W
reg_weight: 0.01        # L2 on the batch's embeddings

learner: sgd
learning_rate: auto     # from the size of the features
train_batch_size: 1024
epochs: 100
stopping_step: 4
