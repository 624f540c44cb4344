"""Tables in, results out, and the named datasets."""
