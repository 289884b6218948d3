"""Calibrating with the padding folded.

transformers' encoder takes only whole 30 s windows, and GPTQ's Hessians take no mask. So padding would cost most of
the time, and fill most of the statistics. Here the same layers run on the frames that folding keeps.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import MethodType
from typing import Any

import torch
from torch.nn.functional import gelu

from whisperq.audio.waveform import Floats
from whisperq.decoding import Layout, log_mel


def folded_inputs(
    audio: Floats, tokens: Sequence[int], mels: int, layout: Layout, others: Sequence[Sequence[int]] = ()
) -> dict[str, torch.Tensor]:
    """One clip's arguments for a model that is `taking_folded_inputs`, with no batch dimension.

    `others` are further transcripts of it. They follow the first, and none of them sees another.
    """
    transcripts = [torch.tensor(each) for each in (tokens, *others)]
    seen = torch.block_diag(*(torch.ones(len(each), len(each)).tril() for each in transcripts))
    return {
        "features": torch.from_numpy(log_mel(audio, mels, layout.mel_frames)),
        "rows": torch.from_numpy(layout.rows),
        "positions": torch.from_numpy(layout.positions),
        "log_weights": torch.from_numpy(layout.log_weights)[None, None],  # [heads, queries, keys], to broadcast
        "tokens": torch.cat(transcripts),
        "token_positions": torch.cat([torch.arange(len(each)) for each in transcripts]),
        "causal_mask": seen.log()[None],
    }


@contextmanager
def taking_folded_inputs(model: Any, one_length: bool = False) -> Iterator[None]:
    """Replaces the instance's `forward`. llm-compressor finds its mappings by class name, so a subclass will not do."""
    model.forward = MethodType(forward, model)
    # oneDNN keeps a primitive for each length of clip. They splinter the heap, by about 10 MB a clip.
    # Without it, AutoRound's products in bfloat16 are many times slower.
    onednn = torch.backends.mkldnn.enabled
    torch.backends.mkldnn.enabled = onednn and one_length
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = onednn
        del model.forward


def forward(
    self: Any,
    features: torch.Tensor,
    rows: torch.Tensor,
    positions: torch.Tensor,
    log_weights: torch.Tensor,
    tokens: torch.Tensor,
    token_positions: torch.Tensor,
    causal_mask: torch.Tensor,
) -> torch.Tensor:
    """The decoder's last states, for a batch of one. llm-compressor leaves the head alone, so it is not run."""
    encoder, decoder = self.model.encoder, self.model.decoder
    frames = gelu(encoder.conv2(gelu(encoder.conv1(features)))).transpose(1, 2)
    frames = frames[:, rows[0]] + encoder.embed_positions(positions)
    for layer in encoder.layers:
        frames = layer(frames, attention_mask=log_weights)  # AutoRound passes on only what is named
    frames = encoder.layer_norm(frames)
    states = decoder.embed_tokens(tokens) + decoder.embed_positions(tokens, position_ids=token_positions)
    for layer in decoder.layers:
        states = layer(
            states, attention_mask=causal_mask, encoder_hidden_states=frames, encoder_attention_mask=log_weights
        )
    return decoder.layer_norm(states)
