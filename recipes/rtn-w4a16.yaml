# Rounding to nearest, with no calibration, to check `w4a16` against.
quantization_stage:
  quantization_modifiers:
    QuantizationModifier:
      targets: [Linear]
      scheme: W4A16
      ignore: [proj_out]
