"""Folders, manifests and data sets, turned into clips."""
