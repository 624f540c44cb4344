# RecBole's split takes the model defaults.
protocols:
  sgde-paper: ml-1m-paper
