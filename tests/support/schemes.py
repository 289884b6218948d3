"""One layer in each scheme that a runtime has to tell apart."""

INT8 = {"num_bits": 8, "type": "int", "symmetric": True}
FP8 = {"num_bits": 8, "type": "float", "symmetric": True}
INT4 = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group"}
ROWS, TOKENS = {"strategy": "channel"}, {"strategy": "token", "dynamic": True}
STATIC = {"strategy": "tensor", "dynamic": False}

# layer: (weights, activations, kernel in onnx)
LAYERS = {
    "encoder.layers.0.fc1": (INT8 | ROWS, INT8 | TOKENS, "int8"),
    "encoder.layers.0.fc2": (INT4 | {"group_size": 128}, None, "blocks"),
    "encoder.layers.1.fc1": (INT4 | {"group_size": 32, "symmetric": False}, None, "blocks"),
    "encoder.layers.1.fc2": (INT8 | {"strategy": "group", "group_size": 64}, None, "blocks"),
    "decoder.layers.0.fc1": (INT8 | ROWS, None, "blocks"),
    "decoder.layers.0.fc2": (INT8 | {"strategy": "tensor"}, INT8 | STATIC, "int8"),
    "decoder.layers.1.fc1": (FP8 | ROWS, FP8 | TOKENS, "emulated"),
    "decoder.layers.1.fc2": (FP8 | {"strategy": "tensor"}, FP8 | STATIC, "emulated"),
    "decoder.layers.0.self_attn.q_proj": (INT8 | ROWS, INT8 | STATIC | {"symmetric": False}, "emulated"),
    "encoder.layers.0.self_attn.out_proj": (INT4 | {"group_size": 64}, INT8 | TOKENS, "int8-fused"),
    "encoder.layers.1.self_attn.out_proj": (INT4 | {"group_size": 128}, FP8 | TOKENS, "emulated"),
    "decoder.layers.0.self_attn.out_proj": (INT8 | ROWS, INT8 | TOKENS | {"symmetric": False}, "emulated"),
    "decoder.layers.1.self_attn.out_proj": (INT8 | {"strategy": "block", "block_structure": [48, 96]}, None, "blocks"),
    "decoder.layers.1.self_attn.v_proj": (
        FP8 | {"strategy": "block", "block_structure": [64, 64]},
        FP8 | {"strategy": "group", "group_size": 64, "dynamic": True},
        "emulated",
    ),
}
