"""The RecBole classes, one file for each model."""

# Importing RecBole installs the plugin, which imports every model, so none may be half-loaded.
import recbole  # noqa: F401
