# As w4a16, with a zero point for each group. Of the exports, only ONNX holds it, on ONNX Runtime's own kernels.
calibration: varied  # also other voices, rooms, noise and languages, made from the same clips
quantization_stage:
  quantization_modifiers:
    CorrectingGPTQModifier:
      config_groups:
        group_0:
          targets: [Linear]
          weights: {num_bits: 4, type: int, symmetric: false, strategy: group, group_size: 64}
      ignore: [proj_out]  # the head is the token embedding, and vLLM needs it in float
