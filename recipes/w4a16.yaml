# GPTQ. 4-bit integer weights with a scale for each 128 columns; activations stay in float.
quantization_stage:
  quantization_modifiers:
    GPTQModifier:
      targets: [Linear]
      scheme: W4A16
      ignore: [proj_out]  # the head is the token embedding, and vLLM needs it in float
