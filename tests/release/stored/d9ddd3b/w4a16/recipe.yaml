# GPTQ that corrects earlier layers' errors. 4-bit integer weights with a scale for each 64 columns; float activations.
head: small  # for ONNX: the rarer tokens in 4 bits, stored beside the checkpoint
calibration: varied  # also other voices, rooms, noise and languages, made from the same clips
quantization_stage:
  quantization_modifiers:
    CorrectingGPTQModifier:
      config_groups:
        group_0:
          targets: [Linear]
          weights: {num_bits: 4, type: int, symmetric: true, strategy: group, group_size: 64}
      ignore: [proj_out]  # the head is the token embedding, and vLLM needs it in float
