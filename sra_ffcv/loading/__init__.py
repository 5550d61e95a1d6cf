"""The epoch's order, and the loaders that take betons to a model."""

import importlib

import torch

# Importing FFCV sets torch to one thread.
_threads = torch.get_num_threads()
importlib.import_module("ffcv")
torch.set_num_threads(_threads)
