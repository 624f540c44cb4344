"""A saved model as a web service: a thin layer over `Recommender`. See docs/serving.md."""
