"""whisperq's score as an `evaluate.Metric`, for a Trainer's `compute_metrics`. It downloads nothing."""

from collections.abc import Sequence

from whisperq.data.languages import language_code
from whisperq.errors import InputError, missing_extra
from whisperq.scoring.error_counts import count_errors


class _WithoutTheExtra:
    """Stands in for the base class, so that the name can be imported anywhere and only its use is refused."""

    def __init__(self, *_: object, **__: object) -> None:
        raise missing_extra("metric", "whisperq.ErrorRate", "evaluate")


try:
    from evaluate import Metric, MetricInfo
except ModuleNotFoundError:
    Metric = MetricInfo = _WithoutTheExtra


class ErrorRate(Metric):
    """`ErrorRate().compute(predictions=[...], references=[...], language="en")` gives a fraction, as `wer` does.

    It is CER for scripts without spaces. `language` is one language, or one for each pair.
    """

    def _info(self) -> MetricInfo:
        import datasets

        text = datasets.Value("string")
        features = datasets.Features({"predictions": text, "references": text})
        return MetricInfo(description="Word error rate after normalization", citation="", features=features)

    def _compute(self, predictions: list[str], references: list[str], language: str | Sequence[str] = "en") -> float:
        languages = [language] * len(references) if isinstance(language, str) else language
        if len(languages) != len(references):
            raise InputError(f"Got {len(languages)} languages for {len(references)} pairs. Give one, or one for each.")
        counts = list(map(count_errors, references, predictions, map(language_code, languages)))
        words = sum(count.words for count in counts)
        if not words:
            raise InputError("The references hold no words, so there is no error rate. Add clips with speech.")
        return sum(count.errors for count in counts) / words
