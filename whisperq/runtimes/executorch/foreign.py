"""Making a bundle of the programs that someone else exported."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from whisperq.checkpoint import RECORD, Record
from whisperq.checkpoint.locate import locate
from whisperq.checkpoint.vocabulary import TOKENIZER_FILES, has_tokenizer
from whisperq.errors import InputError
from whisperq.options import PathLike
from whisperq.runtimes.executorch.program import PREPROCESSOR, Program
from whisperq.system.cache import CachedFolder, file_digest
from whisperq.system.files import read_json, write_json

# A program does not show these, and running it does not need them.
_UNSEEN = "d_model encoder_layers encoder_attention_heads encoder_ffn_dim".split()
_UNSEEN += [key.replace("encoder", "decoder") for key in _UNSEEN[1:]]
_TEXT_POSITIONS = 448
_PREFIX = 4  # tokens


def foreign_program(model: PathLike, path: Path) -> Path | None:
    """The model's `.pte`, if `path` is one or a folder of them, and whisperq did not write it."""
    folder = path if path.is_dir() else path.parent
    if (folder / RECORD).is_file() or (path.is_dir() and any(folder.glob("*.safetensors"))):
        return None
    if path.is_file():
        return path if path.suffix == ".pte" else None
    found = [file for file in sorted(folder.glob("[!.]*.pte")) if "preprocess" not in file.name]
    if found[1:]:
        raise InputError(f"{model} holds several programs ({', '.join(file.name for file in found)}). Name one file.")
    return found[0] if found else None


def adopt(model: PathLike, path: Path, base_model: PathLike | None) -> Path:
    """A bundle in the cache that links to the program. The user's folder is never changed."""
    if not has_tokenizer(source := path.parent):
        if base_model is None:
            raise InputError(
                f"{model} has no tokenizer files. Name its source, as in --base-model openai/whisper-small."
            )
        source = locate(base_model)[0]
    names = (*TOKENIZER_FILES, "generation_config.json", "config.json")
    lent = [source / name for name in names if (source / name).is_file()]
    programs = path, *sorted(path.parent.glob("[!.]*preprocess*.pte"))
    links = dict(zip(("model.pte", PREPROCESSOR), programs, strict=False))

    def build(stage: Path) -> None:
        for file in lent:
            shutil.copyfile(file, stage / file.name)
        given = read_json(source / "config.json") if (source / "config.json").is_file() else {}
        write_json(stage / "config.json", _config(Program(path), given))
        for name, file in links.items():
            (stage / name).symlink_to(file.resolve())
        record = Record(kind="export", target="executorch", scheme="unknown", deviations=[], weight_files=["model.pte"])
        replace(record, checkpoint_digest=file_digest(path)).write(stage)

    return CachedFolder("models", [(file.resolve(), file_digest(file)) for file in (*links.values(), *lent)]).get(build)


def _config(program: Program, given: dict[str, Any]) -> dict[str, Any]:
    positions = given.get("max_target_positions", _TEXT_POSITIONS)
    takes_tokens = "forward" in program.methods and program.input_count("forward") == 2
    if program.has_two_methods:
        first, last = "encoder", "text_decoder"
        if "get_max_seq_len" in program.methods:
            positions = min(positions, program.run("get_max_seq_len"))
    elif takes_tokens and program.input_size("forward", 1)[-1] > _PREFIX:
        first = last = "forward"
        positions = min(positions, program.input_size("forward", 1)[-1])
    else:
        raise InputError(
            f"{program.path} has the methods {', '.join(sorted(program.methods))}. A Whisper needs encoder and "
            "text_decoder, or forward(features, decoder_ids) with room for the text."
        )
    shown = {"num_mel_bins": program.input_size(first, 0)[-2], "vocab_size": program.output_size(last)[-1]}
    return dict.fromkeys(_UNSEEN, 1) | given | shown | {"model_type": "whisper", "max_target_positions": positions}
