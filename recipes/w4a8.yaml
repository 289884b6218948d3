# As w4a16, with 8-bit integer activations that have a scale for each token.
head: small  # for ONNX: the rarer tokens in 4 bits, stored beside the checkpoint
calibration: varied  # also other voices, rooms, noise and languages, made from the same clips
quantization_stage:
  quantization_modifiers:
    CorrectingGPTQModifier:
      config_groups:
        group_0:
          targets: [Linear]
          format: pack-quantized
          weights: {num_bits: 4, type: int, symmetric: true, strategy: group, group_size: 64}
          input_activations: {num_bits: 8, type: int, symmetric: true, strategy: token, dynamic: true}
      ignore: [proj_out]  # the head is the token embedding, and vLLM needs it in float
