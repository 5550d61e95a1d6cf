"""Pixels only, in Numba. Nothing here knows of FFCV, torch or random draws."""
