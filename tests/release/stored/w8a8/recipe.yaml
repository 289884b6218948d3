# GPTQ. 8-bit integer weights with a scale for each row; 8-bit activations with a scale for each token.
quantization_stage:
  quantization_modifiers:
    GPTQModifier:
      targets: [Linear]
      scheme: W8A8
      ignore: [proj_out]  # the head is the token embedding, and vLLM needs it in float
