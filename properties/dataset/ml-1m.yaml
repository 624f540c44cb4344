# For RecBole's split, the winners of `recbole-sgde tune`; docs/benchmarks.md has the budgets.
# GDE takes the model defaults there.
models:
  SGDE:
    stopping_step: 2
    epochs: 25
    alpha: 3.0
    n_components: 69
    beta: 1.0
    reg_weight: 0.00175
  RSGDE:
    stopping_step: 2
    epochs: 25
    alpha: 3.0
    n_components: 69
    beta: 1.0
    reg_weight: 0.00175
    noise_std: 0.00207
  CSGDE:
    stopping_step: 2
    epochs: 25
    alpha: 3.0
    n_components: 69
    beta: 1.0
    reg_weight: 0.00175
    noise_std: 0.00207
protocols:
  sgde-paper: ml-1m-paper
