"""Decoding, resampling, voice activity and windows."""
