# On top of SGDE.yaml.
noise_std: auto  # deviation of the training noise; auto is 0.7 of a typical feature
