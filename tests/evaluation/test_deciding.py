"""The recommendation, on made-up runs."""

import re
import shlex
from dataclasses import replace

import pytest
from made_up import TEXT, WORDS, baseline, errors_every, judged, variant, wrong

from whisperq.evaluation.invocation import Invocation
from whisperq.evaluation.judge import give_verdicts
from whisperq.evaluation.to_transcribe import worth_transcribing
from whisperq.options import Budget
from whisperq.reporting.html import render_html
from whisperq.reporting.markdown import render_markdown
from whisperq.reporting.terminal import render_terminal
from whisperq.scoring.terms import Terms

FAST = variant("q", encoder=100)


def current(**facts):
    return variant("current", **{"encoder": 700, "candidate": False, "current": True, "scheme": "int8"} | facts)


def first_sentence(report):
    return re.split(r"(?<=\.) ", report.recommendation)[0]


def test_enough_clips_prove_a_row_and_say_what_could_be_unseen():
    [choice] = judged(baseline(), FAST, clips=320).choices
    assert (choice.status, choice.suggested, choice.variant) == ("proven", "q", "q")
    assert 0 < choice.worst_case_points < 0.5 and "rarer than 1 in 102 clips" in choice.summary
    assert shlex.split(choice.command) == ["whisperq", "serve", "q", "--runtime", "onnx"]


def test_a_row_that_pays_off_on_few_clips_is_only_likely():
    report = judged(baseline(), FAST)
    [choice] = report.choices
    assert (choice.status, choice.suggested, choice.variant, report["q"].undecided) == ("likely", "q", "q", "accuracy")
    assert choice.worst_case_points > 4 and "about 320 clips" in choice.text and "--until-decided" in choice.command
    assert not re.search("proven|Use ", render_terminal(report)) and "q <em>best trade-off" not in render_html([report])
    assert give_verdicts(report, Budget(max_wer_increase=5)).choices[0].status == "proven"


def test_a_faster_likely_row_is_named_beside_the_proven_one():
    report = judged(baseline(), FAST, variant("faster", encoder=20, change=errors_every(12)), clips=320)
    [choice] = report.choices
    assert (choice.status, choice.suggested, choice.runner_up) == ("proven", "q", "faster")
    assert "worth settling" in choice.text and "--until-decided" in choice.runner_up_command


@pytest.mark.parametrize(
    ("row", "undecided"),
    [
        (variant("q", encoder=100, change=errors_every(1)), None),
        (variant("q", encoder=400), None),
        (variant("q", encoder=100, change=errors_every(8)), "accuracy"),
        (variant("q", kernels="emulated"), "speed"),
        (variant("q", encoder=281), "speed"),
    ],
)
def test_what_is_undecided(row, undecided):
    report = judged(baseline(), row, clips=320)
    assert report["q"].undecided == undecided and report.choices[0].status != "proven" and report.choices[0].command
    if report.choices[0].status == "keep":
        assert (report.choices[0].suggested, report.choices[0].worst_case_points) == (None, None)


def test_the_first_sentence_is_about_what_runs_today():
    report = judged(baseline(), FAST, current(), clips=320, price_per_hour=1)
    assert report["q"].current_speedup == pytest.approx(4, rel=0.01) and report["float"].current_error_delta == 0
    assert report["q"].speedup == pytest.approx(2, rel=0.01) and report["current"].current_speedup is None
    assert re.search(r"today.*4\.00x.*saves 7[45]\.\d\d .*accuracy holds", first_sentence(report))


def test_a_loss_against_what_runs_today_comes_first_though_the_row_is_proven():
    greedy = {"change": errors_every(2)}
    report = judged(baseline(**greedy), variant("q", encoder=100, **greedy), current(), clips=320)
    assert report.choices[0].status == "proven" and report["q"].current_error_delta == 2.5
    worst = float(re.search(r"does not hold: it could lose up to ([\d.]+)", first_sentence(report))[1])
    assert worst >= round(report["q"].current_error_delta_ci[1], 2)


def test_what_runs_today_is_kept_where_it_is_faster_and_is_never_the_variant():
    [choice] = judged(baseline(), FAST, current(encoder=10), clips=320).choices
    assert (choice.status, choice.variant) == ("keep", "q") and "Keep what you run today" in choice.text


def test_a_hard_language_does_not_lend_its_budget_to_an_easy_one():
    def clip(extra):
        return lambda at: {
            "given_language": "de" if at % 2 else "en",
            "text": wrong(12 if at % 2 else extra * (at % 4 == 0)),
        }

    report = judged(baseline(change=clip(0)), variant("q", encoder=100, change=clip(1)), clips=400)
    german, english = report["q"].slices
    assert report["q"].error_delta_ci[1] < report.scoring.budget == 3
    assert (german.budget, german.accuracy, english.budget, english.accuracy) == (6, "holds", 0.5, "hurts")
    assert (report.choices[0].status, report.choices[0].variant, report.holds) == ("keep", "float", False)
    assert "language=en" in report.recommendation
    assert give_verdicts(report, Budget(max_wer_increase=4)).choices[0].status == "proven"


def test_many_slices_widen_each_ones_interval():
    def run(queues):
        def clip(at):
            return {"columns": {"queue": "a" if at < 40 else str(at % queues)}}

        def worse(at):
            return clip(at) | {"text": wrong(at < 40 and at % 5 == 0)}

        return judged(baseline(change=clip), variant("q", encoder=100, change=worse), clips=400)["q"].slices[-1]

    few, many = run(1), run(30)
    assert few.value == many.value == "a" and few.error_delta == many.error_delta == 1
    assert many.error_delta_ci[1] > few.error_delta_ci[1]


def test_a_slice_that_only_looks_worse_is_named_with_the_proof():
    def clip(at):
        return {"columns": {"queue": "billing" if at < 10 else "sales"}}

    report = judged(
        baseline(change=clip), variant("q", 100, change=lambda at: clip(at) | {"text": wrong(at < 3)}), clips=400
    )
    assert report.choices[0].status == "proven" and "queue=billing looks worse" in report.choices[0].summary


def test_a_lost_name_or_sign_costs_recall_and_no_wer():
    said = f"{TEXT} ACME owes -50€ on 0042"
    heard = {"float": f"{TEXT} Acme owes -50 € on 0042", "q": f"{TEXT} Acme owes 50$ on 42"}
    rows = (
        baseline(change=lambda at: {"text": heard["float"]}),
        variant("q", 100, change=lambda at: {"text": heard["q"]}),
    )
    report = judged(*rows, reference=said, terms=Terms(["acme"]))
    assert (report["q"].terms.count, report["q"].terms.recall, report["q"].terms.recall_delta_ci[1]) == (100, 100, 0)
    numbers = report["q"].numbers
    assert (numbers.count, numbers.recall, numbers.recall_delta, numbers.recall_delta_ci[0]) == (200, 0, -100, -100)
    assert "fewer of the numbers" in report["q"].reason and "Names and numbers" in render_markdown([report])


@pytest.mark.parametrize("missing", [None, ""])
def test_an_untranscribed_clip_counts_for_as_much_as_its_texts_differ(missing):
    def run(transcribed):
        row = variant("q", 100, change=lambda at: {"text": wrong(5 - at // 10 if at % 10 == 0 and at < 50 else 0)})
        return judged(baseline(), row, clips=400, reference=lambda at: TEXT if transcribed(at) else missing)

    whole, differing, other = run(lambda at: True), run(lambda at: at % 10 == 0), run(lambda at: at % 10 == 1)
    assert differing["q"].error_delta == whole["q"].error_delta == 100 * 15 / 8000
    assert differing["q"].worst_case_points == whole["q"].worst_case_points and not worth_transcribing(differing)
    low, high = other["q"].error_delta_ci
    assert low == -100 * 15 / 8000 and high == whole["q"].error_delta_ci[1]
    assert (other.scoring.clips, other.scoring.untranscribed_clips, other["q"].clips_to_transcribe) == (40, 360, 5)
    assert [clip for clip, _ in worth_transcribing(other)] == ["000.wav", "010.wav", "020.wav", "030.wav", "040.wav"]


def test_transcribing_only_the_hard_clips_does_not_raise_the_budget():
    hard = errors_every(20, 10)
    report = judged(baseline(change=hard), FAST, clips=400, reference=lambda at: None if at % 20 else TEXT)
    assert (report["float"].error_rate, report.scoring.budget) == (50, 0.5)


def sentence(at):
    return " ".join(f"{word}{chr(97 + at % 26)}{chr(97 + at // 26)}" for word in WORDS)


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        (lambda at: sentence((at + 1) % 320), "belong to other clips: in 100%"),
        (lambda at: sentence(at + (at > 239)), "belong to other clips: in 25%"),
        (lambda at: "a few words", "wrong column"),
        (lambda at: "это совсем другой язык", "another language"),
    ],
)
def test_transcripts_that_do_not_match_give_no_verdict(reference, cause):
    heard = {"change": lambda at: {"text": sentence(at)}}
    report = judged(baseline(**heard), variant("q", 100, **heard), clips=320, reference=reference)
    assert (report["q"].accuracy, report["q"].verdict, report.choices[0].status) == ("unknown", "inconclusive", "keep")
    assert report.scoring.budget == 0.5 and cause in report.recommendation and cause in report.notes[0]
    assert give_verdicts(report, Budget(max_wer_increase=50))["q"].accuracy == "unknown"


def test_an_interval_gains_no_more_than_the_baselines_errors():
    report = judged(baseline(change=errors_every(100)), variant("q", change=errors_every(50, 9)))
    assert report["q"].error_delta_ci[0] == report["q"].slices[0].error_delta_ci[0] == -report["float"].error_rate


def test_other_weights_are_not_credited_to_quantization():
    report = judged(baseline(), variant("q", 100, other_weights=True))
    assert report["q"].quantization_speedup is None and "W8A8" not in report["q"].reason
    assert any("q was not made from the baseline" in note for note in report.notes)


def test_the_terminal_has_the_decision_one_table_and_the_command_in_100_columns():
    name = "a-very-long-name-\x1b[2J-" * 4 + "+fold16"
    rows = baseline(), variant(name, 100, change=errors_every(12)), current()
    shown = render_terminal(judged(*rows, price_per_hour=1))
    decision, table, command, meanwhile = shown.split("\n\n")
    assert decision.startswith("Against what you run today") and "...." not in table and "+fold16" in table
    assert max(map(len, table.splitlines())) <= 100 and "\x1b" not in shown and "  whisperq evaluate" in command
    assert meanwhile.startswith("Until then") and "  whisperq serve" in meanwhile


def test_the_next_command_keeps_users_text_as_text_and_no_token():
    options = {"data": "my calls", "prompt": "it's $(x) --by", "by": ["a b", "c"], "out": "o", "limit": 100}
    asked = Invocation.of("evaluate", ["-odd", "http://h/v1?key=secret,served-model=m"], [], **options)
    report = judged(baseline(), FAST)
    report = give_verdicts(replace(report, invocation=asked, data=replace(report.data, more=True)), Budget())
    expected = ["whisperq", "evaluate", "./-odd", "http://h/v1,served-model=m", "--data", "my calls", "--prompt"]
    expected += ["it's $(x) --by", "--by", "a b", "--by", "c", "--out", "o", "--until-decided", "--overwrite"]
    assert shlex.split(report.choices[0].command) == expected
    shown = render_terminal(report).partition("\n  whisperq")[2].partition("\n\n")[0]
    assert shlex.split(shown.replace("\\\n", "")) == expected[1:]
