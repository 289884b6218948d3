"""From a float checkpoint and a recipe to a compressed-tensors folder."""
