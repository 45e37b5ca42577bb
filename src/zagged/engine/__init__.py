"""Rows, tensors, tiles, sequences and arrays, on top of the index."""
