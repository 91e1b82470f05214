"""Where work runs: batches of slides, child processes, devices and clusters. It knows of no study."""
