"""Graph algebra on torch tensors. Nothing here knows RecBole or the rest of the package."""
