"""Whisper as the two methods that ExecuTorch clients call, and lowering those to `.pte` files."""

from pathlib import Path

import numpy as np
import torch
from executorch.backends.xnnpack.partition import config as patterns
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.extension.audio.mel_spectrogram import export_processor
from torch import Tensor, nn
from torch.nn import functional
from torchao.quantization import IntxUnpackedToInt8Tensor
from torchao.utils import unwrap_tensor_subclass

from whisperq.audio.waveform import WINDOW_SECONDS
from whisperq.checkpoint import EMBEDDING, ENCODER_POSITIONS, Checkpoint
from whisperq.checkpoint.weights import Linear, Weights, round_rows
from whisperq.decoding.features import WINDOW_FRAMES
from whisperq.runtimes.bundles import write_export_record, write_side_files
from whisperq.runtimes.executorch.program import PREPROCESSOR

_FEWEST_FRAMES = 2  # a traced size cannot be 0 or 1


class _AnyRows(patterns.LinearConfig):
    """ExecuTorch's pattern leaves out a layer whose rows are data, in case there are none. Ours always has some."""

    def check_common_constraints(self, *_: object) -> bool:
        return True


_PATTERNS = [_AnyRows if pattern is patterns.LinearConfig else pattern for pattern in patterns.ALL_PARTITIONER_CONFIGS]


@torch.no_grad()
def write_programs(checkpoint: Checkpoint, folder: Path, model_filename: str) -> None:
    shape, weights, vocabulary = checkpoint.shape, checkpoint.weights, checkpoint.vocabulary
    step = torch.zeros(1, 1, dtype=torch.int64), torch.zeros(1, ENCODER_POSITIONS, shape.width), torch.tensor([0])
    methods: dict[str, tuple[torch.nn.Module, tuple[torch.Tensor, ...]]] = {
        "encoder": (Encoder(weights), (torch.zeros(1, shape.mels, WINDOW_FRAMES),)),
        "text_decoder": (Decoder(weights), step),
    }
    edge = to_edge_transform_and_lower(
        {
            name: torch.export.export(unwrap_tensor_subclass(module.eval()), inputs)
            for name, (module, inputs) in methods.items()
        },
        partitioner=[XnnpackPartitioner(configs=_PATTERNS)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False, _skip_dim_order=True),
        constant_methods={
            "get_eos_id": vocabulary.end,
            "get_bos_id": vocabulary.end,
            "decoder_start_token_id": vocabulary.start,
            "get_vocab_size": shape.vocabulary,
            "get_max_seq_len": shape.text_positions,
        },
    )
    # Unplanned inputs are read where the client has them, and in-place writes leave the caches where they are.
    config = ExecutorchBackendConfig(
        # Memory is not cleared, and a NaN at a masked position would still spread. All layers share one stored block.
        passes=[InitializedMutableBufferPass(["own_keys", "own_values"])],
        memory_planning_pass=MemoryPlanningPass(alloc_graph_input=False),
        run_reinplace_pass=True,
    )
    with (folder / model_filename).open("wb") as file:
        edge.to_executorch(config).write_to_file(file)
    export_processor(str(folder / PREPROCESSOR), feature_size=shape.mels, max_audio_len=WINDOW_SECONDS)
    write_side_files(checkpoint, folder)
    grouped = any(scheme.weights.group_size for scheme in weights.schemes.values())
    deviations = ["int8 head and token embedding", "activations rounded to asymmetric int8 for each token"]
    deviations = deviations * bool(weights.schemes) + ["4-bit scales rounded to bfloat16"] * grouped
    write_export_record(checkpoint, folder, "executorch", [model_filename], deviations=deviations)


def linear(layer: Linear) -> nn.Linear:
    """Integer layers become the pattern that XNNPACK runs with int8 activations: 8da8w or 8da4w."""
    rows, columns = layer.values.shape
    module = nn.Linear(columns, rows, bias=layer.bias is not None, device="meta")
    weight = torch.tensor(layer.values)
    if layer.scheme and layer.scales is not None:
        scales = torch.tensor(layer.scales)
        kind, zeros = getattr(torch, f"int{layer.scheme.weights.bits}"), torch.zeros_like(scales, dtype=torch.int8)
        weight = IntxUnpackedToInt8Tensor(
            weight, scales, zeros, kind, (1, layer.group_size), torch.float32, "int8_asym_per_token"
        )
    module.weight = nn.Parameter(weight, requires_grad=False)
    if layer.bias is not None:
        module.bias = nn.Parameter(torch.tensor(layer.bias), requires_grad=False)
    return module


def _filled(module: nn.Module, weights: Weights, name: str) -> nn.Module:
    module.load_state_dict({part: torch.tensor(weights.floats(f"{name}.{part}")) for part in module.state_dict()})
    return module


class _Attention(nn.Module):
    def __init__(self, weights: Weights, name: str, heads: int) -> None:
        super().__init__()
        self.heads, self.size = heads, weights.shape.width // heads
        self.norm = _filled(nn.LayerNorm(weights.shape.width), weights, f"{name}_layer_norm")
        self.q, self.k, self.v, self.out = (
            linear(weights.linear(f"{name}.{part}_proj")) for part in ("q", "k", "v", "out")
        )


class _SelfAttention(_Attention):
    def forward(self, x: Tensor) -> Tensor:
        normed, split = self.norm(x), (-1, self.heads, self.size)
        query = (self.q(normed) * self.size**-0.5).view(split).permute(1, 0, 2)
        weights = torch.bmm(query, self.k(normed).view(split).permute(1, 2, 0)).softmax(-1)
        attended = torch.bmm(weights, self.v(normed).view(split).permute(1, 0, 2))
        return x + self.out(attended.permute(1, 0, 2).reshape(x.shape))


class _CachedAttention(_Attention):
    """For one token. The caches are written in place, and never reshaped: ExecuTorch's view of one would be stale."""

    def __init__(self, weights: Weights, name: str, length: int) -> None:
        super().__init__(weights, name, weights.shape.decoder_heads)
        for part in ("keys", "values"):
            self.register_buffer(part, torch.zeros(self.heads, length, self.size))

    def forward(self, x: Tensor, source: Tensor | None, places: Tensor, mask: Tensor | None) -> Tensor:
        normed, split = self.norm(x), (-1, self.heads, self.size)
        source = normed if source is None else source
        self.keys[:, places] = self.k(source).view(split).permute(1, 0, 2)
        self.values[:, places] = self.v(source).view(split).permute(1, 0, 2)
        query = (self.q(normed) * self.size**-0.5).view(self.heads, self.size, 1)
        # The keys are on the left, where a product reads them as they lie.
        scores = torch.bmm(self.keys, query).view(self.heads, 1, -1)
        weights = (scores if mask is None else scores + mask).softmax(-1)
        return x + self.out(torch.bmm(weights, self.values).view(1, -1))


class _FeedForward(nn.Sequential):
    def __init__(self, weights: Weights, layer: str) -> None:
        norm = _filled(nn.LayerNorm(weights.shape.width), weights, f"{layer}.final_layer_norm")
        super().__init__(
            norm, linear(weights.linear(f"{layer}.fc1")), nn.GELU(), linear(weights.linear(f"{layer}.fc2"))
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Encoder(nn.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        shape = weights.shape
        self.conv1 = _filled(nn.Conv1d(shape.mels, shape.width, 3, padding=1), weights, "model.encoder.conv1")
        self.conv2 = _filled(nn.Conv1d(shape.width, shape.width, 3, 2, padding=1), weights, "model.encoder.conv2")
        self.register_buffer("positions", torch.tensor(weights.floats("model.encoder.embed_positions.weight")))
        self.blocks = nn.Sequential()
        for layer in (f"model.encoder.layers.{index}" for index in range(shape.encoder_layers)):
            self.blocks.append(_SelfAttention(weights, f"{layer}.self_attn", shape.encoder_heads))
            self.blocks.append(_FeedForward(weights, layer))
        self.norm = _filled(nn.LayerNorm(shape.width), weights, "model.encoder.layer_norm")

    def forward(self, features: Tensor) -> Tensor:
        """[1, mels, 3000] -> [1, 1500, width]"""
        x = functional.gelu(self.conv2(functional.gelu(self.conv1(features))))
        return self.norm(self.blocks(x.squeeze(0).T + self.positions)).unsqueeze(0)


class Decoder(nn.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        shape, head = weights.shape, weights.head()
        table = Linear(EMBEDDING, weights.floats(f"{EMBEDDING}.weight"))
        if weights.schemes:
            table, head = round_rows(table), head if head.scheme else round_rows(head)
        self.register_buffer("table", torch.tensor(table.values))
        scales = np.ones((shape.vocabulary, 1), np.float32) if table.scales is None else table.scales
        self.register_buffer("table_scales", torch.tensor(scales))
        self.register_buffer("positions", torch.tensor(weights.floats("model.decoder.embed_positions.weight")))
        self.register_buffer("steps", torch.arange(shape.text_positions))
        self.register_buffer("frames", torch.arange(ENCODER_POSITIONS))
        self.blocks = nn.ModuleList()
        for layer in (f"model.decoder.layers.{index}" for index in range(shape.decoder_layers)):
            own = _CachedAttention(weights, f"{layer}.self_attn", shape.text_positions)
            cross = _CachedAttention(weights, f"{layer}.encoder_attn", ENCODER_POSITIONS)
            self.blocks.append(
                nn.ModuleDict({"own": own, "cross": cross, "feed_forward": _FeedForward(weights, layer)})
            )
        self.norm = _filled(nn.LayerNorm(shape.width), weights, "model.decoder.layer_norm")
        self.head = linear(head)

    def forward(self, token: Tensor, hidden: Tensor, position: Tensor) -> Tensor:
        """[1, 1], the encoder's output and [1] -> logits [1, 1, vocabulary]

        Methods cannot share buffers in every client, and a branch would copy the caches. So the number of frames
        that this call projects into the cross-attention cache is data: all at position 0, and next to none after it.
        """
        frames = ((position == 0).long() * (ENCODER_POSITIONS - _FEWEST_FRAMES) + _FEWEST_FRAMES).item()
        torch._check(frames >= _FEWEST_FRAMES)
        torch._check(frames <= ENCODER_POSITIONS)
        fresh = hidden.narrow(1, 0, frames)
        places = self.frames.narrow(0, 0, frames)
        mask = (self.steps > position).float() * -1e30
        token = token.reshape(1)
        x = self.table.index_select(0, token).float() * self.table_scales.index_select(0, token)
        x = x + self.positions.index_select(0, position)
        for block in self.blocks:
            x = block.feed_forward(block.cross(block.own(x, None, position, mask), fresh, places, None))
        return self.head(self.norm(x).view(1, 1, -1))
