"""Other libraries' interfaces, over ours."""
