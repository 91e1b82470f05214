"""Encoders and heads. With `training`, the only code that imports torch."""

import sys

# torch and timm import triton if they can. Beside a viewer its LLVM clashes with Mesa's, and we never use it.
if "vispy" in sys.modules:
    sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
