"""Random encoder-decoder models for text."""

import torch
import transformers

T5 = "google-t5/t5-small"


def save_random(folder, kind, ends):
    """`ends`: whether the model ever writes its end token."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0}
    torch.manual_seed(0)
    if kind == "umt5":
        config = transformers.UMT5Config(d_model=16, d_kv=8, d_ff=32, num_layers=2, num_heads=2, **ids)
    else:
        sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
        stacks = {f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in sizes.items()}
        config = transformers.MBartConfig(d_model=16, **stacks, **ids)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if ends:
        model.final_logits_bias[0, 1] = 100
        model.generation_config.min_length = 5
    else:
        model.generation_config.suppress_tokens = [1]
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
