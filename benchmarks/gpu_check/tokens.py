"""The graphed loop's tokens against the host loop's.

Compiled kernels round differently, so a near-tie may fall either way, and all later tokens then differ. So the host
loop is fed the graphed loop's tokens, and says at each by how much it would have preferred another: its regret.
"""

from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.decoding import DEFAULT_FOLD, Decoded, Engine, Model, Options, Rules, Stopwatch, Thinning, Window
from whisperq.decoding.merging import DEFAULT_MERGE
from whisperq.runtimes.torch.loop import DeviceEngine, bucket_samples

# In standard deviations of the logits. A token picked at random is about 4 behind.
# Rounded activations turn the smallest difference into a whole step.
_MOST_REGRET = {"float": 0.1, "w4a16": 0.2, "fp8": 1.0}
_MOST_REGRET_OTHERWISE = 0.5
_TOKENS = 30


class CheckedEngine(Engine):
    def __init__(self, engine: DeviceEngine, thinning: Thinning) -> None:
        self.engine, self.thinning, self.execution = engine, thinning, engine.execution
        self.regrets: list[float] = []
        self.results: list[Decoded] = []

    def decode(self, windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        results = self.engine.decode_once(windows, self.thinning, options, watch)
        samples = bucket_samples(windows, self.thinning)  # so that both fold alike
        for window, result in zip(windows, results, strict=True):
            self._follow(replace(window, audio=np.pad(window.audio, (0, samples - len(window.audio)))), result, options)
        self.results += results
        return results

    def _follow(self, window: Window, result: Decoded, options: Options) -> None:
        engine, vocabulary = self.engine, self.engine.vocabulary
        batch = engine.steps.start(engine.encode([window], self.thinning, options, Stopwatch()))
        if window.language is None:
            logits = batch.step(np.array([[vocabulary.start]]))[0, 0]
            best, chosen = logits[list(vocabulary.languages.values())].max(), vocabulary.languages[result.language]
            self.regrets.append(float((best - logits[chosen]) / logits.std()))
            batch.rewind(0)
        rules, choices = Rules(vocabulary, engine.shape.text_positions, options, window), result.choices(vocabulary.end)
        fed = np.array([[*rules.prefix(window, result.language), *choices[:-1]]])
        for at, logits in enumerate(batch.step(fed, len(choices))[0]):
            spread, lead = logits.std(), rules.mask(logits, choices[:at])
            # Where text and a timestamp nearly tie, the loser is ruled out.
            other_kind = vocabulary.is_timestamp(choices[at]) != vocabulary.is_timestamp(int(logits.argmax()))
            self.regrets.append(float(min(logits.max() - logits[choices[at]], lead if other_kind else np.inf) / spread))


def check_tokens(engine: DeviceEngine, audio: Floats, kind: str) -> dict[str, Any]:
    merge = DEFAULT_MERGE if kind == "folded" else None
    checked = CheckedEngine(engine, Thinning(DEFAULT_FOLD if kind in ("folded", "long") else None, merge=merge))
    lengths = {"folded": (10, 4, 7), "long": (40, 33)}.get(kind, (29, 24, 27))  # seconds
    clips = [np.resize(np.roll(audio, -at * SAMPLE_RATE), own * SAMPLE_RATE) for at, own in enumerate(lengths)]
    timestamps, languages = kind == "timestamps", engine.vocabulary.languages
    prompt = tuple(range(20, 53)) if timestamps else ()
    # A second language and a detected one, where the model has them
    windows = list(map(Window, clips, ["en", None, [*languages][1]] if languages else ["en"] * 3, [prompt] * 3))
    if kind == "long":
        described: Any = SimpleNamespace(vocabulary=engine.vocabulary, shape=engine.shape)
        for count in (1, 2):
            Model(checked, described).transcribe_batch(clips[:count], max_tokens=_TOKENS + 10)
    else:
        # The longer text passes into a second span of self-attention.
        options = Options(timestamps, _TOKENS + 10 * timestamps)
        for count in {"single": (1,), "batched": (3,)}.get(kind, (1, 3)):
            checked.decode(windows[:count], options, Stopwatch())
    regrets = np.nan_to_num(checked.regrets, nan=99, posinf=99)
    limit = _MOST_REGRET.get(engine.execution.scheme, _MOST_REGRET_OTHERWISE)
    return {
        "passed": bool(regrets.max() <= limit),
        "windows": len(checked.results),
        "tokens": len(regrets),
        "distinct_tokens": len({token for result in checked.results for token in result.tokens}),
        "same_tokens": int((regrets == 0).sum()),
        "regret": float(regrets.max()),
        "limit": limit,
        "first_text": engine.vocabulary.decode(checked.results[0].tokens),
    }
