# RecBole's split takes the model defaults.
protocols:
  sgde-paper: ml-100k-paper
