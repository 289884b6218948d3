"""The recommendation, on made-up runs."""

import re
import shlex
from dataclasses import replace

import pytest
from made_up import TEXT, WORDS, baseline, errors_every, judged, lead, variant, wrong

from whisperq.evaluation.decide import undecided, worth_transcribing
from whisperq.options import Budget
from whisperq.reporting.html import render_html
from whisperq.reporting.invocation import Invocation
from whisperq.reporting.markdown import render_markdown
from whisperq.reporting.next_steps import judged_again
from whisperq.reporting.notes import notes_for
from whisperq.reporting.terminal import render_terminal
from whisperq.scoring.terms import Terms

FAST = variant("q", encoder=100)


def current(**facts):
    return variant("current", **{"encoder": 700, "candidate": False, "current": True, "scheme": "int8"} | facts)


def test_a_few_seconds_of_audio_ask_for_the_least_that_could_do():
    assert "24 seconds of audio cannot prove it: about 41 minutes more would." in lead(
        judged(baseline(), variant("q", 100), clips=3)
    )


def test_the_answer_has_at_most_50_words_and_one_table_of_each_models_best():
    folded, again = {"techniques": {"fold": 16}}, {"model": "q", "weights_digest": "q"}
    rows = baseline(), variant("q", 200), baseline("float+fold16", encoder=100, baseline="float", **folded)
    rows += variant("q+fold16", 0, baseline="float+fold16", **folded, **again), current()
    report = judged(*rows, clips=320)
    assert lead(report) == (
        "Quantization pays off. Use q+fold16: 4.0x as fast as float, at 60% of the size. It loses at most 0.20 WER "
        "points, within your budget of 0.5 (proven on 43 minutes). "
        "It is 8.0x as fast as today's, with WER 0.0 against 0.0."
    )
    table = [line.split() for line in render_terminal(report).split("\n\n")[1].splitlines()[2:5]]
    assert [cells[0] for cells in table] == ["float", "q+fold16", "current"] and len(lead(report).split()) <= 50
    assert " ".join(table[1]) == "q+fold16 0.00 +0.00 (up to +0.20) 4.0x 2.0x 60 pays-off"
    assert render_markdown([report]).startswith("**Quantization pays off.** Use q+fold16")
    assert "<h1>Quantization pays off.</h1>" in render_html([report]) and report["q+fold16"].worst_case_points <= 0.2
    assert shlex.split(report.choices[0].command) == ["whisperq", "serve", "q", "--runtime", "onnx", "--fold", "16"]


def test_with_too_little_audio_it_says_how_much_more_and_nothing_pays_off():
    report = judged(baseline(), FAST)
    assert (report.choices[0].status, report["q"].verdict, report.pays_off) == ("likely", "inconclusive", False)
    assert lead(report).endswith("13 minutes of audio cannot prove it: about 28 minutes more would.")
    assert report["q"].worst_case_points > 4 and not re.search("proven|Use |lose", lead(report))
    assert "--until-decided" in report.choices[0].command and "q <em>best trade-off" not in render_html([report])
    assert judged_again(report, Budget(max_wer_increase=5)).pays_off


def test_a_faster_likely_row_is_named_beside_the_proven_one():
    report = judged(baseline(), FAST, variant("faster", encoder=20, change=errors_every(12)), clips=320)
    assert (report.choices[0].status, report.choices[0].suggested) == ("proven", "q")
    assert "faster is faster, and not proven" in render_terminal(report)


def test_of_equal_speeds_the_row_that_is_closer_to_float_is_chosen():
    rows = variant("far", 97, kl_millinats=9.0), variant("near", 100, kl_millinats=2.0)
    assert judged(baseline(), *rows, clips=320).choices[0].suggested == "near"
    assert judged(baseline(), variant("far", 60, kl_millinats=9.0), rows[1], clips=320).choices[0].suggested == "far"


def test_rows_in_a_fixed_order_share_no_risk_and_each_needs_those_before_it():
    def run(*places, first=25):
        rows = (
            variant(name, 100, change=errors_every(step), place=place)
            for name, step, place in zip("ab", (first, 25), places, strict=True)
        )
        return judged(baseline(), *rows, clips=320)

    assert run(1, 2)["b"].worst_case_points < run(None, None)["b"].worst_case_points
    assert [run(*places, first=9)["b"].verdict for places in ((1, 2), (2, 1))] == ["inconclusive", "pays-off"]


@pytest.mark.parametrize(
    ("row", "doubt"),
    [
        (variant("q", encoder=100, change=errors_every(1)), None),
        (variant("q", encoder=400), None),
        (variant("q", encoder=100, change=errors_every(8)), "accuracy"),
        (variant("q", kernels="emulated"), "speed"),
        (variant("q", encoder=281), "speed"),
    ],
)
def test_what_is_undecided(row, doubt):
    report = judged(baseline(), row, clips=320)
    assert (
        undecided(report["q"], report) == doubt and report.choices[0].status != "proven" and report.choices[0].command
    )
    assert (report.choices[0].status == "keep") == (report.choices[0].suggested is None)
    assert len(lead(report).split()) <= 50


def test_what_runs_today_is_stated_as_measured():
    report = judged(baseline(), FAST, current(), clips=320, price_per_hour=1)
    found = report["q"].against_current
    assert found.speedup == pytest.approx(4, rel=0.01) and (found.clips, found.error_delta) == (320, 0)
    assert report["current"].against_current is None and report.cost(report["q"]) == pytest.approx(25, rel=0.01)


def test_a_row_that_is_worse_than_what_runs_today_is_not_recommended():
    greedy = {"change": errors_every(2)}
    report = judged(baseline(**greedy), variant("q", encoder=100, **greedy), current(), clips=320)
    assert (report["q"].error_delta, report["q"].against_current.error_delta, report.pays_off) == (0, 2.5, False)
    assert report.choices[0].status == "keep" and lead(report).startswith("Keep what you run today")


def test_what_runs_today_is_kept_where_it_is_faster():
    report = judged(baseline(), FAST, current(encoder=10), clips=320)
    assert report.choices[0].status == "keep" and lead(report).startswith("Keep what you run today")


def test_what_beams_gain_hides_no_loss():
    beams = {"techniques": {"beam_size": 5}}
    rows = baseline(change=errors_every(2)), baseline("float+beam5", encoder=700, baseline="float", **beams)
    report = judged(*rows, variant("q+beam5", 200, change=errors_every(4), baseline="float+beam5", **beams), clips=320)
    assert (report["q+beam5"].error_delta, report["q+beam5"].verdict) == (1.25, "hurts-accuracy")


def test_two_dozen_calls_count_for_their_audio():
    said = [f"{word}{chr(97 + at)}" for at in range(15) for word in WORDS]

    def heard(lost):
        return lambda call: {"text": " ".join("oops" if at in lost(call) else word for at, word in enumerate(said))}

    def run(lost):
        rows = baseline(change=heard(lambda _: ())), variant("q", 100, change=heard(lost))
        return judged(*rows, clips=24, seconds=120.0, reference=" ".join(said), max_wer_increase=1.5)

    spread, shared = run(lambda call: (call, 299 - call)), run(lambda call: range(0, 288, 12) if call < 2 else ())
    assert spread["q"].error_delta == shared["q"].error_delta and spread.choices[0].status == "proven"
    assert shared["q"].worst_case_points > 1.5 > spread["q"].worst_case_points


def test_the_standard_error_rate_is_jiwers():
    row = judged(baseline(change=lambda at: {"text": "An icecream, please."}), reference="an ice cream please")["float"]
    assert (row.error_rate, row.standard_error_rate) == (0, 50)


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
    assert (report.choices[0].status, report.holds) == ("keep", False)
    assert "language=en" in lead(report)
    assert judged_again(report, Budget(max_wer_increase=4)).choices[0].status == "proven"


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
    assert report.choices[0].status == "proven" and "queue=billing looks worse" in " ".join(
        render_terminal(report).split()
    )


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
    assert "Names and numbers" in render_markdown([report])
    generous = judged_again(report, Budget(max_wer_increase=50))
    assert generous["q"].verdict == "hurts-accuracy" and "the recall of numbers" in lead(generous)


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
    assert report.scoring.budget == 0.5 and cause in lead(report) and cause in notes_for(report)[0]
    assert judged_again(report, Budget(max_wer_increase=50))["q"].accuracy == "unknown"


def test_an_interval_gains_no_more_than_the_baselines_errors():
    report = judged(baseline(change=errors_every(100)), variant("q", change=errors_every(50, 9)))
    assert report["q"].error_delta_ci[0] == report["q"].slices[0].error_delta_ci[0] == -report["float"].error_rate


def test_other_weights_are_not_credited_to_quantization():
    report = judged(baseline(), variant("q", 100, other_weights=True))
    assert "uantization" not in render_terminal(report) and "W8A8" not in render_markdown([report])
    assert any("q was not made from the baseline" in note for note in notes_for(report))


def test_the_terminal_has_the_decision_one_table_and_the_command_in_100_columns():
    name = "a-very-long-name-\x1b[2J-" * 4 + "+fold16"
    rows = baseline(), variant(name, 100, change=errors_every(12)), current()
    shown = render_terminal(judged(*rows, price_per_hour=1))
    decision, table, command, meanwhile = shown.split("\n\n")
    assert decision.startswith("Quantization is likely") and "...." not in table and "+fold16" in table
    assert max(map(len, table.splitlines())) <= 100 and "\x1b" not in shown and "  whisperq evaluate" in command
    assert meanwhile.startswith("Until then") and "  whisperq serve" in meanwhile


def test_the_next_command_keeps_users_text_as_text_and_no_token():
    options = {"data": "my calls", "prompt": "it's $(x) --by", "by": ["a b", "c"], "out": "o", "limit": 100}
    asked = Invocation.of("evaluate", ["-odd", "http://h/v1?key=secret,served-model=m"], [], **options)
    report = judged(baseline(), FAST)
    report = judged_again(replace(report, invocation=asked, data=replace(report.data, more=True)), Budget())
    expected = ["whisperq", "evaluate", "./-odd", "http://h/v1,served-model=m", "--data", "my calls", "--prompt"]
    expected += ["it's $(x) --by", "--by", "a b", "--by", "c", "--out", "o", "--until-decided", "--overwrite"]
    assert shlex.split(report.choices[0].command) == expected
    shown = render_terminal(report).partition("\n  whisperq")[2].partition("\n\n")[0]
    assert shlex.split(shown.replace("\\\n", "")) == expected[1:]
