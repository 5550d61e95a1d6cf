"""Epoch order, prefetching and the loaders built on them."""
