"""Decoding with a draft model."""
