"""The recipe `auto`: a width for each block."""
