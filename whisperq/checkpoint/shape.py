"""The dimensions of a Whisper, and the tensors that they imply."""

from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

from whisperq.checkpoint.record import RECORD, Record
from whisperq.errors import InputError

ENCODER_POSITIONS = 1500
HEAD = "proj_out"
EMBEDDING = "model.decoder.embed_tokens"

# Field -> (its key in config.json, the most that is taken in)
_KEYS = {
    "mels": ("num_mel_bins", 512),
    "width": ("d_model", 8_192),
    "vocabulary": ("vocab_size", 1_000_000),
    "text_positions": ("max_target_positions", 16_384),
    "encoder_layers": ("encoder_layers", 256),
    "encoder_heads": ("encoder_attention_heads", 256),
    "encoder_ffn": ("encoder_ffn_dim", 65_536),
    "decoder_layers": ("decoder_layers", 256),
    "decoder_heads": ("decoder_attention_heads", 256),
    "decoder_ffn": ("decoder_ffn_dim", 65_536),
}


@dataclass(frozen=True)
class Shape:
    mels: int
    width: int
    vocabulary: int
    text_positions: int
    encoder_layers: int
    encoder_heads: int
    encoder_ffn: int
    decoder_layers: int
    decoder_heads: int
    decoder_ffn: int
    kept: tuple[tuple[int, int], ...] = ()  # (heads, neurons) of each encoder layer, with pruning's zeros left out

    @classmethod
    def read(cls, config: dict[str, Any], folder: Path) -> "Shape":
        where, restore = folder / "config.json", "Restore the file from the base model."
        for key, most in _KEYS.values():
            if type(config.get(key)) is not int or config[key] <= 0:
                raise InputError(f"{where}: {key} must be a positive integer. {restore}")
            if config[key] > most:
                raise InputError(f"{where}: {key} is over the limit of {most:,}. {restore}")
        if any(config["d_model"] % config[f"{side}_attention_heads"] for side in ("encoder", "decoder")):
            raise InputError(f"{where}: the attention heads do not divide d_model. {restore}")
        for key, usual in (("max_source_positions", ENCODER_POSITIONS), ("activation_function", "gelu")):
            if config.get(key, usual) != usual:
                raise InputError(f"{where}: {key} is {config[key]!r}. Only Whisper's own {usual!r} is supported.")
        return cls(**{field: config[key] for field, (key, _) in _KEYS.items()})

    def without_zeros(self, record: Record, folder: Path) -> "Shape":
        if not (pruning := (record.checkpoint or record).pruning):
            return self
        sizes = (pruning.heads, self.encoder_heads), (pruning.neurons, self.encoder_ffn)
        first, *last = pruning.merging or (1, 1)
        fits = all(len(kept) == self.encoder_layers and 0 < min(kept) <= max(kept) <= most for kept, most in sizes)
        if not (fits and len(last) == 1 and 0 <= first <= last[0] <= 1):
            raise InputError(f"{folder / RECORD}: its pruning does not fit config.json. Restore it from the original.")
        return replace(self, kept=tuple(zip(pruning.heads, pruning.neurons, strict=True)))

    @property
    def head_size(self) -> int:
        """In the encoder"""
        return self.width // self.encoder_heads

    def encoder_layer(self, index: int) -> tuple[int, int]:
        """(heads, neurons)"""
        return self.kept[index] if self.kept else (self.encoder_heads, self.encoder_ffn)

    def to_config(self) -> dict[str, int]:
        return {key: getattr(self, field) for field, (key, _) in _KEYS.items()}

    def linears(self) -> dict[str, tuple[int, int]]:
        """Module name -> (outputs, inputs), for every linear layer but the head."""
        found: dict[str, tuple[int, int]] = {}
        for layer, attentions, inner, ffn in self._layers():
            for attention in attentions:
                found |= {f"{layer}.{attention}.{part}_proj": (inner, self.width) for part in "qkv"}
                found[f"{layer}.{attention}.out_proj"] = (self.width, inner)
            found[f"{layer}.fc1"] = (ffn, self.width)
            found[f"{layer}.fc2"] = (self.width, ffn)
        return found

    def other_tensors(self) -> dict[str, tuple[int, ...]]:
        """Tensor name -> shape, for all that is not the weight of a linear layer."""
        width = self.width
        norms = ["model.encoder.layer_norm", "model.decoder.layer_norm"]
        for layer, attentions, *_ in self._layers():
            norms += [f"{layer}.{part}_layer_norm" for part in (*attentions, "final")]
        return {
            "model.encoder.conv1.weight": (width, self.mels, 3),
            "model.encoder.conv1.bias": (width,),
            "model.encoder.conv2.weight": (width, width, 3),
            "model.encoder.conv2.bias": (width,),
            "model.encoder.embed_positions.weight": (ENCODER_POSITIONS, width),
            "model.decoder.embed_positions.weight": (self.text_positions, width),
            f"{EMBEDDING}.weight": (self.vocabulary, width),
            **{f"{norm}.{part}": (width,) for norm in norms for part in ("weight", "bias")},
            **{f"{name}.bias": (size[0],) for name, size in self.linears().items() if not name.endswith("k_proj")},
        }

    @property
    def float16_bytes(self) -> int:
        """The size that quantized weights are held against, whatever type the publisher saved."""
        return 2 * sum(map(prod, [*self.linears().values(), *self.other_tensors().values()]))

    def cache_bytes(self, rows: int, bytes_a_value: int, beams: int = 1) -> int:
        """Of the decoder's keys and values, at their longest. A row's beams share those of the audio."""
        positions = ENCODER_POSITIONS + beams * self.text_positions
        return rows * self.decoder_layers * 2 * positions * self.width * bytes_a_value

    def _layers(self) -> list[tuple[str, tuple[str, ...], int, int]]:
        """(name, attentions, their heads' channels, neurons)"""
        encoder = enumerate(map(self.encoder_layer, range(self.encoder_layers)))
        both = "self_attn", "encoder_attn"
        return [
            *((f"model.encoder.layers.{at}", both[:1], heads * self.head_size, ffn) for at, (heads, ffn) in encoder),
            *((f"model.decoder.layers.{at}", both, self.width, self.decoder_ffn) for at in range(self.decoder_layers)),
        ]
