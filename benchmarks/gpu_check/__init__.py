"""The torch runtime's check on a card. `python -m benchmarks.gpu_check --help` says how to run it."""
