# On top of SGDE.yaml.
noise_std: auto  # deviation of the training noise; auto is half of a typical feature
