"""Running, comparing and tuning models."""
