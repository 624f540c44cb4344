# RecBole's split takes the model defaults.
protocols:
  sgde-paper: citeulike-paper
