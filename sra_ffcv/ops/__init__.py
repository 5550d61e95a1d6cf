"""FFCV operations and decoders: thin adapters over the policies and kernels."""
