"""whisperq's score as an `evaluate.Metric`, for a Trainer's `compute_metrics`. It downloads nothing."""

from collections.abc import Sequence

from whisperq.errors import InputError, needs_extra
from whisperq.evaluation.scoring import count_errors
from whisperq.languages import language_code

with needs_extra("metric", "whisperq.ErrorRate"):
    import datasets
    import evaluate


class ErrorRate(evaluate.Metric):
    """`ErrorRate().compute(predictions=[...], references=[...], language="en")` gives a fraction, as `wer` does.

    It is CER for scripts without spaces. `language` is one language, or one for each pair.
    """

    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        features = datasets.Features({"predictions": text, "references": text})
        return evaluate.MetricInfo(description="Word error rate after normalization", citation="", features=features)

    def _compute(self, predictions: list[str], references: list[str], language: str | Sequence[str] = "en") -> float:
        languages = [language] * len(references) if isinstance(language, str) else language
        if len(languages) != len(references):
            raise InputError(f"Got {len(languages)} languages for {len(references)} pairs. Give one, or one for each.")
        counts = list(map(count_errors, references, predictions, map(language_code, languages)))
        words = sum(count.words for count in counts)
        if not words:
            raise InputError("The references hold no words, so there is no error rate. Add clips with speech.")
        return sum(count.errors for count in counts) / words
