# The widely copied GPTQ script, to check `w4a16` against: whole 30 s windows, and the data's own text, capitalized.
calibration: stock
quantization_stage:
  quantization_modifiers:
    GPTQModifier:
      targets: [Linear]
      scheme: W4A16
      ignore: [proj_out]
