"""Why a model is slow in transformers."""
