# The SGDE authors' 20% split of MovieLens 1M. K, alpha, beta and the noise are the paper's.
# The rest was chosen on validation rows.
models:
  SGDE: {n_components: 60, alpha: 2.0, stopping_step: 6}
  RSGDE: {n_components: 60, alpha: 2.0, noise_std: 0.02, stopping_step: 10}
  CSGDE:
    {n_components: 60, alpha: 2.0, noise_std: 0.02, stopping_step: 10,
     user_cl_weight: 0.2, item_cl_weight: 0.2, n_hops: 2}
  # The authors have ratios 0.05 and 0.005, beta 4, dropout 0.5, rate 7.5 and batches of 256.
  GDE:
    {smooth_ratio: 0.025, beta: 3.0, dropout_prob: 0.7, learning_rate: 150, train_batch_size: 8192,
     epochs: 90, eval_step: 5, stopping_step: 3}
