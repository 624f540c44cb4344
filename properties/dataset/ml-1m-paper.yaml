# The SGDE authors' 20% split of MovieLens 1M. K, alpha, beta and the noise are the paper's.
# The rest was chosen on validation rows.
models:
  SGDE: {n_components: 60, alpha: 2.0, stopping_step: 6}
  RSGDE: {n_components: 60, alpha: 2.0, noise_std: 0.02, stopping_step: 10}
  CSGDE:
    {n_components: 60, alpha: 2.0, noise_std: 0.02, stopping_step: 10,
     user_cl_weight: 0.2, item_cl_weight: 0.2, n_hops: 2}
  # The authors have rough_ratio 0.005, dropout 0.5, the adaptive loss, and SGD at 7.5 on 256.
  GDE:
    {smooth_ratio: 0.05, beta: 4.0, dropout_prob: 0.65, loss_type: bpr, reg_weight: 0.007,
     learner: adam, learning_rate: 0.04, epochs: 80, eval_step: 20, stopping_step: 1}
