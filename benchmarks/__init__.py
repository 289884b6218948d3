"""Scripts that measure whisperq against its targets and its peers."""
