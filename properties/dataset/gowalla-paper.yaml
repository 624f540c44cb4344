models:
  SGDE: {n_components: 90, alpha: 3.0}
  RSGDE: {n_components: 90, alpha: 3.0, noise_std: 0.03}
  CSGDE: {n_components: 90, alpha: 3.0, noise_std: 0.03, user_cl_weight: 0.5, item_cl_weight: 0.3}
