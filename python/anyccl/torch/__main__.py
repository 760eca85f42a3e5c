"""`python -m anyccl.torch` compiles the adapter for this PyTorch ahead of its first use, and prints its path."""

import sys

from anyccl._errors import UnavailableError
from anyccl.torch import _adapter

try:
    print(_adapter.build())
except (UnavailableError, OSError) as error:
    sys.exit(f"anyccl: there is no adapter for PyTorch: {error}")
