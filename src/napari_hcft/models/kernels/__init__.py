"""Every call to a private or undocumented part of PyTorch. After an upgrade of PyTorch, look here first."""
