"""Anything besides quantization that changes the time or the text. `table` lists them."""
