"""GPTQ's arithmetic, on plain tensors."""
