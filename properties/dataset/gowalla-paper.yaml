# The SGDE authors' 20% split of Gowalla. K, alpha, beta and the noise are the paper's.
# The hops and GDE's settings were chosen on validation rows.
models:
  SGDE: {n_components: 90, alpha: 3.0}
  RSGDE: {n_components: 90, alpha: 3.0, noise_std: 0.03}
  CSGDE:
    {n_components: 90, alpha: 3.0, noise_std: 0.03, stopping_step: 6,
     user_cl_weight: 0.5, item_cl_weight: 0.3, n_hops: 2}
  # The authors have beta 5, dropout 0.1, the adaptive loss, and SGD at 0.03 on batches of 256.
  GDE:
    {smooth_ratio: 0.1, beta: 4.0, dropout_prob: 0.5, loss_type: bpr, learner: adam,
     learning_rate: 0.006, train_batch_size: 32768, epochs: 40, eval_step: 8, stopping_step: 2}
