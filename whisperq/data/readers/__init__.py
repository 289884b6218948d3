"""One module for each way that people list their audio."""
