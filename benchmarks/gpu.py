"""The torch runtime against transformers, on random weights of any Whisper shape, for a fixed number of tokens.

python -m benchmarks.gpu openai/whisper-large-v3-turbo

It needs only torch, transformers and this checkout, and downloads nothing. Times run from samples to tokens.
Goal, on an H100: large-v3-turbo, a 10 s clip, 30 tokens, batch 1, in 15 ms or less.
"""

import argparse
import gc
import json
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models

from whisperq.checkpoint.schemes import Rounding, Scheme
from whisperq.checkpoint.shape import Shape
from whisperq.checkpoint.vocabulary import Vocabulary
from whisperq.checkpoint.weights import Linear, Weights
from whisperq.decoding import rules
from whisperq.decoding.transcript import Options, Stopwatch, Window
from whisperq.roofline.shapes import STANDARD_SHAPES
from whisperq.runtimes.torch.engine import build_engine, describe
from whisperq.runtimes.torch.linear import Target
from whisperq.runtimes.torch.steps import wait_for

SCHEMES = {
    "float": None,
    "w8a8": Scheme(Rounding(8, "int", "channel"), Rounding(8, "int", "token", dynamic=True)),
    "w4a16": Scheme(Rounding(4, "int", "group", group_size=128), None),
    "fp8": Scheme(Rounding(8, "float", "channel"), Rounding(8, "float", "token", dynamic=True)),
}
Run = Callable[[list[np.ndarray]], list[int]]  # audio in, the number of tokens for each clip out


class RandomWeights(Weights):
    def floats(self, name: str) -> np.ndarray:
        shape = self.shape.other_tensors()[name]
        return np.ones(shape, np.float32) if name.endswith("norm.weight") else 0.02 * torch.randn(shape).numpy()

    def linear(self, name: str) -> Linear:
        rows, columns = self.shape.linears()[name]
        bias, scheme = np.zeros(rows, np.float32), self.schemes.get(name)
        if scheme is None:
            return Linear(name, 0.02 * torch.randn(rows, columns).numpy(), bias)
        limit = 1 << (scheme.weights.bits - 1)
        values = torch.randint(-limit, limit, (rows, columns), dtype=torch.int8).numpy()
        scales = np.full((rows, columns // (scheme.weights.group_size or columns)), 0.03 / limit, np.float32)
        return Linear(
            name, values.astype(np.float32) if scheme.weights.type == "float" else values, bias, scheme, scales
        )


def random_weights(shape: Shape, scheme: Scheme | None) -> Weights:
    no_files: Any = None
    return RandomWeights(no_files, shape, dict.fromkeys(shape.linears(), scheme) if scheme else {}, tied=True)


def ours(weights: Weights, target: Target, tokens: int, fold: int | None) -> Run:
    # The end token is suppressed, so that every program writes the same number of tokens.
    vocabulary = Vocabulary(Tokenizer(models.BPE()), 1, 0, 4, {"transcribe": 3}, {"en": 2}, None, (0,), (), {})
    engine = build_engine(weights, vocabulary, target, fold)

    def run(audios: list[np.ndarray]) -> list[int]:
        windows = [Window(audio, "en") for audio in audios]
        return [
            len(result.tokens) for result in engine.decode_once(windows, fold, Options(max_tokens=tokens), Stopwatch())
        ]

    return run


def theirs(shape: Shape, target: Target, tokens: int) -> Run:
    ids = {"pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0, "decoder_start_token_id": 1}
    config = transformers.WhisperConfig(**shape.to_config(), **ids, begin_suppress_tokens=None)
    with target.device:
        model = transformers.WhisperForConditionalGeneration(config).to(target.dtype).eval()
    extract = transformers.WhisperFeatureExtractor(feature_size=shape.mels)

    def run(audios: list[np.ndarray]) -> list[int]:
        features = extract(audios, sampling_rate=16_000, return_tensors="pt", device=str(target.device)).input_features
        prefix = torch.tensor([[1, 2, 3, 4]] * len(audios), device=target.device)
        limits = {"min_new_tokens": tokens, "max_new_tokens": tokens}
        features = features.to(target.device, target.dtype)
        written = transformers.GenerationMixin.generate(model, features, decoder_input_ids=prefix, **limits)
        return [len(row) - 4 for row in written.tolist()]

    return run


def time_in_turns(
    runs: dict[str, Run], audios: list[np.ndarray], tokens: int, repeats: int, target: Target
) -> dict[str, list[float]]:
    times = defaultdict(list)
    for _ in range(1 + repeats):  # the first compiles and records
        for name, run in runs.items():
            wait_for(target.device)
            started = time.perf_counter()
            counts = run(audios)
            times[name].append(1000 * (time.perf_counter() - started))
            if counts != [tokens] * len(audios):
                raise SystemExit(f"{name} wrote {counts} tokens, and not {tokens}: the times cannot be compared.")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help=f"a config.json, or one of: {', '.join(STANDARD_SHAPES)}")
    parser.add_argument("--schemes", nargs="+", default=list(SCHEMES), choices=SCHEMES)
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[1, 2, 4, 8, 16, 32, 64])
    parser.add_argument("--tokens", type=int, default=30)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--fold", type=int)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    path = Path(arguments.model)
    shape = STANDARD_SHAPES.get(arguments.model) or Shape.read(json.loads(path.read_text()), path.parent)
    target = Target.of(arguments.device)
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    rules.loops = lambda tokens: False  # random weights loop, and the count has to stay fixed

    baseline = f"transformers {str(target.dtype).removeprefix('torch.')}"
    reference = theirs(shape, target, arguments.tokens)
    audio = np.random.default_rng(0).normal(0, 0.1, int(16_000 * arguments.seconds)).astype(np.float32)
    hardware = torch.cuda.get_device_name(target.device) if target.capability else str(target.device)
    print(f"{arguments.model} on {hardware}, torch {torch.__version__}, transformers {transformers.__version__}.")
    print(f"Random weights, {arguments.seconds:g} s clips, {arguments.tokens} tokens, fold {arguments.fold}.\n")
    print(f"| scheme | kernels | batch | ms (min to max) | {baseline} ms | gain | first call s |\n|{' --- |' * 7}")
    for name in arguments.schemes:  # one at a time, each taking turns with the baseline, so that any card has room
        weights = random_weights(shape, SCHEMES[name])
        kernels = describe(weights, target).kernels
        if kernels == "emulated":
            print(f"| {name} | emulated, so not timed |{' - |' * 5}")
            continue
        runs = {name: ours(weights, target, arguments.tokens, arguments.fold), baseline: reference}
        for size in arguments.batch_sizes:
            times = time_in_turns(runs, [audio] * size, arguments.tokens, arguments.repeats, target)
            (first, *own), (_, *other) = times[name], times[baseline]
            gain = median(other) / median(own)
            figures = f"{median(own):.1f} ({min(own):.1f} to {max(own):.1f}) | {median(other):.1f}"
            print(
                f"| {name} | {kernels} | {size} | {figures} | {gain:.2f}x | {first / 1000:.1f} |",
                flush=True,
            )
        del runs
        gc.collect()
        torch.compiler.reset()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
