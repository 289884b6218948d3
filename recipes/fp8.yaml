# FP8 weights with a scale for each row; FP8 activations with a scale for each token. It needs no calibration data.
quantization_stage:
  quantization_modifiers:
    QuantizationModifier:
      targets: [Linear]
      scheme: FP8_DYNAMIC
      ignore: [proj_out]  # the head is the token embedding, and vLLM needs it in float
