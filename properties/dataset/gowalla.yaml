# For RecBole's split, the winners of `recbole-sgde tune`; docs/benchmarks.md has the budgets.
# GDE takes the model defaults there.
models:
  SGDE:
    stopping_step: 2
    epochs: 25
    alpha: 6.0
    n_components: 168
    beta: 6.0
    reg_weight: 0.00164
  RSGDE:
    stopping_step: 2
    epochs: 25
    alpha: 6.0
    n_components: 168
    beta: 6.0
    reg_weight: 0.00164
    noise_std: 0.0214
  CSGDE:
    stopping_step: 2
    epochs: 25
    alpha: 6.0
    n_components: 168
    beta: 6.0
    reg_weight: 0.00164
    noise_std: 0.0214
protocols:
  sgde-paper: gowalla-paper
