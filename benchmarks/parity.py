"""The float onnx runtime against plain transformers, on the same clips.

python -m benchmarks.parity openai/whisper-base --data SRC

Targets: the same tokens on at least 98% of the clips, and a WER within 0.2 points.
"""

import argparse

import torch
import transformers

import whisperq
from whisperq.data.selection import selecting
from whisperq.options import DataOptions
from whisperq.scoring.error_counts import count_errors

BATCH = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", required=True, help="transcribed English speech, in clips of at most 30 s")
    parser.add_argument("--limit", type=int)
    arguments = parser.parse_args()

    ours = whisperq.load(arguments.model, "onnx")
    processor = transformers.WhisperProcessor.from_pretrained(arguments.model)
    theirs = transformers.WhisperForConditionalGeneration.from_pretrained(arguments.model, dtype=torch.float32)
    same = words = our_errors = their_errors = 0
    with selecting(DataOptions(language="en")) as select:
        clips = sorted(select.evaluation(arguments.data, arguments.limit).clips, key=lambda clip: clip.samples)
        for first in range(0, len(clips), BATCH):
            batch = clips[first : first + BATCH]
            audios = [clip.audio() for clip in batch]
            features = processor(audios, sampling_rate=16_000, return_tensors="pt").input_features
            expected = theirs.generate(features, language="en", task="transcribe").tolist()
            for clip, found, row in zip(batch, ours.transcribe_batch(audios, "en"), expected, strict=True):
                same += list(found.tokens) == [token for token in row if token != theirs.config.eos_token_id]
                score = count_errors(clip.text or "", found.text, "en")
                words, our_errors = words + score.words, our_errors + score.errors
                their_errors += count_errors(
                    clip.text or "", processor.decode(row, skip_special_tokens=True), "en"
                ).errors
    print(f"The same tokens on {same} of {len(clips)} clips ({same / len(clips):.1%}; target 98%).")
    print(f"WER {100 * our_errors / words:.2f}% in onnx, {100 * their_errors / words:.2f}% in transformers.")


if __name__ == "__main__":
    main()
