"""Audio files, manifests and data sets, turned into clips."""
