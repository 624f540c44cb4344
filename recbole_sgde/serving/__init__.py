"""The Recommender that users hold, and its saved file."""
