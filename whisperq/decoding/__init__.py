"""From audio to text, written once for every runtime."""
