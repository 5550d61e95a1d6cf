"""Labelled grids of augmented images."""
