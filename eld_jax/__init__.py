"""Judge image data by how well it covers the energies of real images.

The public names are in `__init__.pyi`. Each is imported on first use, so that whatever needs no
JAX starts without it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
