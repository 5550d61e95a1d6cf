"""Sample-aware RandAugment and fast augmentation operations for FFCV.

`__init__.pyi` lists the public names. Each is imported on first use, so that importing the package loads
neither torch nor FFCV.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
