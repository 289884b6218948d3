# Rounding to nearest, with no calibration, to check `w8a8` against.
quantization_stage:
  quantization_modifiers:
    QuantizationModifier:
      targets: [Linear]
      scheme: W8A8
      ignore: [proj_out]
