"""Estimates from a model's shape and the hardware's peak rates. Nothing here runs a Whisper."""
