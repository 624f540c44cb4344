# The SGDE authors' 20% split of Gowalla. K, alpha, beta and the noise are the paper's.
# The hops and GDE's settings were chosen on validation rows.
models:
  SGDE: {n_components: 90, alpha: 3.0}
  RSGDE: {n_components: 90, alpha: 3.0, noise_std: 0.03}
  CSGDE:
    {n_components: 90, alpha: 3.0, noise_std: 0.03, stopping_step: 6,
     user_cl_weight: 0.5, item_cl_weight: 0.3, n_hops: 2}
  # The authors have beta 5, rate 0.03, batches of 256 and 160 epochs. A rate of 25 can oscillate.
  GDE:
    {smooth_ratio: 0.1, beta: 4.0, dropout_prob: 0.1, learning_rate: 20, momentum: 0,
     train_batch_size: 32768, epochs: 100, eval_step: 20, stopping_step: 3}
