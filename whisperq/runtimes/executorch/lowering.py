"""From the network to `.pte` files."""

from pathlib import Path

import torch
from executorch.backends.xnnpack.partition import config as patterns
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.extension.audio.mel_spectrogram import export_processor
from torchao.utils import unwrap_tensor_subclass

from whisperq.audio.waveform import WINDOW_SECONDS
from whisperq.checkpoint import ENCODER_POSITIONS, Checkpoint
from whisperq.decoding.features import WINDOW_FRAMES
from whisperq.runtimes.bundles import write_export_record, write_side_files
from whisperq.runtimes.executorch.network import Decoder, Encoder
from whisperq.runtimes.executorch.program import PREPROCESSOR


class _AnyRows(patterns.LinearConfig):
    """The stock pattern leaves out a layer whose rows are data, in case there are none. Ours always has some."""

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
