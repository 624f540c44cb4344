"""Sparse products, the SVD, sampling and exact top-k: tensors in, tensors out."""
