"""Sample-aware RandAugment for FFCV."""
