# The widely copied GPTQ script, to check `w8a8` against: whole 30 s windows, and the data's own text, capitalized.
calibration: stock
quantization_stage:
  quantization_modifiers:
    GPTQModifier:
      targets: [Linear]
      scheme: W8A8
      ignore: [proj_out]
