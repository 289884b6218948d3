"""The cache, atomic writes, locks, limits, the machine and progress."""
