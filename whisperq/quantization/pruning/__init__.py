"""Removing the neurons that an encoder can spare, with no training."""
