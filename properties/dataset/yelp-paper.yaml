# The SGDE authors' 20% split of Yelp. K, alpha, beta and the noise are the authors', and were not
# measured here: only part of their test file was at hand.
models:
  SGDE: {n_components: 60, alpha: 3.0}
  RSGDE: {n_components: 60, alpha: 3.0, noise_std: 0.015}
  CSGDE: {n_components: 60, alpha: 3.0, noise_std: 0.015}
