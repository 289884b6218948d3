# GPTQ that corrects earlier layers' errors. 4-bit integer weights with a scale for each 64 columns; float activations.
calibration: varied  # also other voices, rooms, noise and languages, made from the same clips
quantization_stage:
  quantization_modifiers:
    CorrectingGPTQModifier:
      config_groups:
        group_0:
          targets: [Linear]
          weights: {num_bits: 4, type: int, symmetric: true, strategy: group, group_size: 64}
      ignore: [proj_out]  # the head is the token embedding, and vLLM needs it in float
