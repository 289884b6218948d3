# For vLLM's 4-bit kernel on an H100, which takes groups of 128, FP8 activations and bfloat16. It has never run there.
calibration: varied  # also other voices, rooms, noise and languages, made from the same clips
quantization_stage:
  quantization_modifiers:
    CorrectingGPTQModifier:
      config_groups:
        group_0:
          targets: [Linear]
          format: pack-quantized
          weights: {num_bits: 4, type: int, symmetric: true, strategy: group, group_size: 128}
          input_activations: {num_bits: 8, type: float, symmetric: true, strategy: token, dynamic: true}
      ignore: [proj_out]  # the head is the token embedding, and vLLM needs it in float
