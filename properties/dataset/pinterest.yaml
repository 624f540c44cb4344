# RecBole's split takes the model defaults.
protocols:
  sgde-paper: pinterest-paper
