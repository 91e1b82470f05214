"""From a slide to its features: tiling, encoding, and taking in those of other tools."""
