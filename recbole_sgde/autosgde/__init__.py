"""AutoSGDE without RecBole: candidates, features, the ranker and its Scorer."""
