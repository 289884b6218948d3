# GPTQ. 4-bit integer weights with a scale for each 64 columns; activations stay in float.
quantization_stage:
  quantization_modifiers:
    GPTQModifier:
      dampening_frac: 0.1  # the default, 0.01, overfits a few minutes of speech
      config_groups:
        group_0:
          targets: [Linear]
          weights:
            num_bits: 4
            type: int
            symmetric: true
            strategy: group
            group_size: 64
            observer: imatrix_mse  # searches for the scale that least disturbs the inputs that matter
      ignore: [proj_out]  # the head is the token embedding, and vLLM needs it in float
