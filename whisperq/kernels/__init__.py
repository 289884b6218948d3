"""whisperq's own CPU kernels, which run an ONNX export's weights in place of its graphs. `source/` has the C++."""
