import pytest
from made_up import TEXT, baseline, errors_every, judged, variant

from whisperq.reporting.markdown import render_markdown
from whisperq.reporting.terminal import render_terminal


@pytest.mark.parametrize(
    ("candidate", "verdict"),
    [
        (variant("q", encoder=150), "pays-off"),
        (variant("q", encoder=150, change=errors_every(1)), "hurts-accuracy"),
        (variant("q", encoder=400, change=errors_every(1)), "hurts-accuracy"),
        (variant("q", encoder=400), "slower"),
        (variant("q"), "smaller-only"),
        (variant("q", size_bytes=95_000_000), "no-gain"),  # half the float32 file, but not under float16
        (variant("q", encoder=150, change=errors_every(12)), "inconclusive"),
        (variant("q", scheme="fp8", kernels="emulated"), "inconclusive"),
    ],
)
def test_verdicts(candidate, verdict):
    report = judged(baseline(), candidate, clips=320)
    assert report["q"].verdict == verdict
    assert (report.choices[0].status == "proven") == (verdict == "pays-off")
    assert report.pays_off == (verdict == "pays-off")


def test_a_model_against_itself_never_pays_off_whatever_the_clock_says():
    twin = variant("twin", encoder=100, scheme="float", weights_digest="float")
    assert judged(baseline(), twin)["twin"].verdict == "no-gain"


@pytest.mark.parametrize(("clips", "accuracy"), [(29, "unknown"), (49, "unknown"), (50, "holds")])
def test_accuracy_needs_30_clips_and_1000_words(clips, accuracy):
    assert judged(baseline(), variant("q", encoder=150), clips=clips, max_wer_increase=20)["q"].accuracy == accuracy


def test_the_budget_grows_with_the_baselines_error_and_can_be_set():
    noisy = baseline(change=errors_every(1, 4))
    assert judged(baseline()).scoring.budget == 0.5
    assert judged(noisy).scoring.budget == pytest.approx(2)
    assert judged(noisy, max_wer_increase=0).scoring.budget == 0


@pytest.mark.parametrize(
    ("change", "accuracy"),
    [
        (errors_every(10), "holds"),
        (errors_every(1, 5), "unknown"),
        (lambda index: {"text": ""} if index % 5 == 0 else {}, "hurts"),
        (lambda index: {"text": TEXT * 3, "stop_reason": "repetition_guard"} if index % 5 == 0 else {}, "hurts"),
    ],
)
def test_without_transcripts_only_runaways_and_empty_outputs_hurt(change, accuracy):
    report = judged(baseline(), variant("q", encoder=150, change=change), reference=None, clips=320)
    assert (report.scoring.metric, report["q"].accuracy) == ("disagreement", accuracy)
    assert "WER %" not in render_terminal(report) and "Clips worth transcribing" in render_markdown([report])
