"""A Whisper with the inputs and outputs that sherpa-onnx expects, in ONNX Runtime's dynamic int8 as its own are.

sherpa-onnx's exporter is in no package and reads only OpenAI's checkpoints, so these graphs are not the published ones.
"""

import base64
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import Tensor
from torch.nn.functional import gelu, scaled_dot_product_attention
from transformers import WhisperForConditionalGeneration

from whisperq.checkpoint import Checkpoint
from whisperq.runtimes.ggml.container import _text_tokens
from whisperq.system.staging import scratch_folder


def _attend(attention: Any, x: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
    shape = (1, -1, attention.num_heads, attention.head_dim)
    q, k, v = (part.reshape(shape).transpose(1, 2) for part in (attention.q_proj(x), keys, values))
    mixed = scaled_dot_product_attention(q, k, v, attn_mask=mask)
    return attention.out_proj(mixed.transpose(1, 2).reshape(1, -1, attention.embed_dim))


def _feed_forward(layer: Any, x: Tensor) -> Tensor:
    return layer.fc2(gelu(layer.fc1(layer.final_layer_norm(x))))


class _Part(torch.nn.Module):
    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.encoder, self.decoder, self.head = whisper.model.encoder, whisper.model.decoder, whisper.proj_out


class _Encoder(_Part):
    def forward(self, mel: Tensor) -> tuple[Tensor, Tensor]:
        x = gelu(self.encoder.conv2(gelu(self.encoder.conv1(mel)))).transpose(1, 2)
        x = x + self.encoder.embed_positions.weight[: x.shape[1]]
        for layer in self.encoder.layers:
            own, normed = layer.self_attn, layer.self_attn_layer_norm(x)
            x = x + _attend(own, normed, own.k_proj(normed), own.v_proj(normed))
            x = x + _feed_forward(layer, x)
        x = self.encoder.layer_norm(x)
        cross = [layer.encoder_attn for layer in self.decoder.layers]
        return torch.stack([each.k_proj(x) for each in cross]), torch.stack([each.v_proj(x) for each in cross])


class _Decoder(_Part):
    def forward(
        self, tokens: Tensor, keys: Tensor, values: Tensor, audio_keys: Tensor, audio_values: Tensor, offset: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        past = offset[0]
        seen = torch.arange(past + tokens.shape[1])
        mask = torch.where(seen <= seen[past:, None], 0.0, -torch.inf)
        x = self.decoder.embed_tokens(tokens) + self.decoder.embed_positions.weight[seen[past:]]
        new_keys, new_values = [], []
        for at, layer in enumerate(self.decoder.layers):
            own, normed = layer.self_attn, layer.self_attn_layer_norm(x)
            new_keys.append(torch.cat([keys[at][:, :past], own.k_proj(normed)], 1))
            new_values.append(torch.cat([values[at][:, :past], own.v_proj(normed)], 1))
            x = x + _attend(own, normed, new_keys[at], new_values[at], mask)
            x = x + _attend(layer.encoder_attn, layer.encoder_attn_layer_norm(x), audio_keys[at], audio_values[at])
            x = x + _feed_forward(layer, x)
        return self.head(self.decoder.layer_norm(x)), torch.stack(new_keys), torch.stack(new_values)


def _metadata(checkpoint: Checkpoint) -> dict[str, str]:
    shape, vocabulary = checkpoint.shape, checkpoint.vocabulary
    names = vocabulary.token_names(shape.vocabulary)
    facts = {
        "model_type": "whisper",
        "n_mels": shape.mels,
        "n_vocab": shape.vocabulary,
        "n_text_layer": shape.decoder_layers,
        "n_text_ctx": shape.text_positions,
        "n_text_state": shape.width,
        "sot": vocabulary.start,
        "eot": vocabulary.end,
        "blank_id": vocabulary.encode(" ")[0],
        "no_timestamps": vocabulary.no_timestamps,
        "no_speech": names.index("<|nospeech|>"),
        "translate": names.index("<|translate|>"),
        "transcribe": names.index("<|transcribe|>"),
        "is_multilingual": int(bool(vocabulary.languages)),
        "sot_sequence": ",".join(map(str, vocabulary.prefix("en", timestamps=True, task="transcribe"))),
        "all_language_codes": ",".join(vocabulary.languages),
        "all_language_tokens": ",".join(map(str, vocabulary.languages.values())),
    }
    return {key: str(value) for key, value in facts.items()}


def _write(part: _Part, inputs: dict[str, Tensor], outputs: list[str], path: Path, metadata: dict[str, str]) -> None:
    lengths = {name: {1 if name == "tokens" else 2: f"{name}_length"} for name in inputs if name != "offset"}
    with scratch_folder() as scratch, torch.no_grad():
        wide = str(scratch / path.name)
        names = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": lengths}
        torch.onnx.export(part.eval(), tuple(inputs.values()), wide, opset_version=17, dynamo=False, **names)
        quantize_dynamic(wide, path, op_types_to_quantize=["MatMul"], weight_type=QuantType.QInt8)
    model = onnx.load(path)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)


def write_sherpa(checkpoint: Checkpoint, folder: Path) -> None:
    whisper = WhisperForConditionalGeneration.from_pretrained(checkpoint.folder, dtype=torch.float32)
    shape, cross = checkpoint.shape, ["audio_keys", "audio_values"]
    mel = torch.zeros(1, shape.mels, 100)
    _write(_Encoder(whisper), {"mel": mel}, cross, folder / "encoder.onnx", _metadata(checkpoint))
    caches = {name: torch.zeros(shape.decoder_layers, 1, 8, shape.width) for name in ("keys", "values", *cross)}
    inputs = {"tokens": torch.zeros(1, 3, dtype=torch.int64), **caches, "offset": torch.tensor([2])}
    _write(_Decoder(whisper), inputs, ["logits", "new_keys", "new_values"], folder / "decoder.onnx", {})
    lines = (f"{base64.b64encode(piece).decode()} {token}\n" for token, piece in enumerate(_text_tokens(checkpoint)))
    (folder / "tokens.txt").write_text("".join(lines))
