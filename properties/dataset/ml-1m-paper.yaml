models:
  SGDE: {n_components: 60, alpha: 2.0}
  RSGDE: {n_components: 60, alpha: 2.0, noise_std: 0.02}
  CSGDE: {n_components: 60, alpha: 2.0, noise_std: 0.02}
