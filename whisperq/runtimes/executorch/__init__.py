"""ExecuTorch with XNNPACK, for phones."""

from pathlib import Path

from whisperq.checkpoint import RECORD, Checkpoint, Rounding
from whisperq.decoding import Engine
from whisperq.errors import InputError
from whisperq.options import ExportOptions, PathLike
from whisperq.runtimes.base import DOWNLOAD, READ_WAV, Usage, hub_arguments
from whisperq.runtimes.bundles import Converter
from whisperq.runtimes.executorch.foreign import adopt, foreign_program
from whisperq.runtimes.executorch.program import PREPROCESSOR, quietly
from whisperq.runtimes.variant import Variant

_BLOCK = 32  # the fewest weights that can share a scale in XNNPACK
_SNIPPET = f"""\
import wave

import numpy as np
import torch
from executorch.runtime import Runtime
{DOWNLOAD}
from tokenizers import Tokenizer

folder = snapshot_download({{where}})
preprocessor = Runtime.get().load_program(folder + "/whisper_preprocessor.pte")
program = Runtime.get().load_program(folder + {{file!r}})
encoder, decoder = program.load_method("encoder"), program.load_method("text_decoder")
{READ_WAV}
features = preprocessor.load_method("forward").execute([torch.tensor(audio, dtype=torch.float32)])[0]
hidden = encoder.execute([features])[0]
tokens = {{prefix}}  # the start, and no timestamps, for {{language}}
for position in range({{last}}):
    logits = decoder.execute([torch.tensor([[tokens[position]]]), hidden, torch.tensor([position])])[0]
    if position == len(tokens) - 1:
        tokens.append(int(logits.argmax()))
        if tokens[-1] == {{end}}:
            break
print(Tokenizer.from_file(folder + "/tokenizer.json").decode(tokens))
"""


class ExecuTorchRuntime(Converter):
    name = extra_module = "executorch"
    packages = ("executorch",)
    builders = ("torch", "torchao")
    weights = "float, W8A8 and symmetric W4A16 layers"
    mixes_float = True
    sampling = True
    model_file = "model.pte"
    weight_pattern = r"[^/]*\.pte"

    def takes(self, weights: Rounding) -> bool:
        return weights.one_scale_a_row or (weights.bits == 4 and weights.fits_blocks(_BLOCK))

    def adopt(self, model: PathLike, path: Path, base_model: PathLike | None) -> Path | None:
        if path.suffix == ".pte" and (path.parent / RECORD).is_file():  # any program of one of our exports
            return path.parent
        program = foreign_program(model, path)
        return program and adopt(model, program, base_model)

    def check_export(self, checkpoint: Checkpoint, options: ExportOptions) -> None:
        super().check_export(checkpoint, options)
        if options.model_filename == PREPROCESSOR:
            raise InputError(f"--model-filename must be a plain file name such as model.pte, not '{PREPROCESSOR}'.")

    def open(self, variant: Variant, borrows: bool = False) -> Engine:
        from whisperq.runtimes.executorch.engine import ProgramEngine

        return ProgramEngine(self.bundle(variant.checkpoint), variant.checkpoint, variant.threads)

    def export(self, checkpoint: Checkpoint, folder: Path, options: ExportOptions) -> None:
        with quietly():
            from whisperq.runtimes.executorch.lowering import write_programs

            write_programs(checkpoint, folder, options.model_filename or self.model_file)

    def usage(self, checkpoint: Checkpoint, repo_id: str, revision: str | None) -> Usage:
        vocabulary, file = checkpoint.vocabulary, f"/{checkpoint.record.model_file}"
        language, last = vocabulary.default_language or "en", checkpoint.shape.text_positions - 1
        tokens = {"prefix": vocabulary.prefix(language), "end": vocabulary.end, "language": language}
        code = _SNIPPET.format(where=hub_arguments(repo_id, revision), file=file, last=last, **tokens)
        return Usage("With ExecuTorch and `tokenizers<1`, making the calls that an app would:", code, library=self.name)
