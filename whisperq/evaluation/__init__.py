"""Running variants side by side, and judging them."""
