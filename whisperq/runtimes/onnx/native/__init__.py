"""whisperq's own CPU kernels, which run a bundle's weights in place of its graphs. `source/` has the C++."""
