"""Whole runs, as a user types them, against loopback servers whose mistakes are scripted."""

import csv
import io
import json
import shlex
import wave

import numpy as np
import pytest
from command_line import cli
from helpers import babble, scores, slow, write_table, write_wav
from loopback import Handler, serving
from made_up import WORDS

import whisperq
from whisperq.evaluation.journal import Journal
from whisperq.evaluation.loads import Call
from whisperq.runtimes.server import ServerRuntime

pytestmark = pytest.mark.xdist_group("until_decided")
CLIPS, SAMPLES = 200, 8000


def said(clip, wrong=0):
    return " ".join(["oops"] * wrong + [f"{word}{chr(97 + clip % 26)}{chr(97 + clip // 26)}" for word in WORDS[wrong:]])


MISTAKES = {  # (the clip, whether it came by phone) -> wrong words
    "deaf": lambda clip, phone: 5,
    "shaky": lambda clip, phone: 3 * (clip % 20 == 0),
    "phone-shy": lambda clip, phone: 4 * phone,
}
TIMES_MS = {"slow": 400, "middling": 200}


@pytest.fixture(autouse=True)
def _scripted_times(monkeypatch):
    """So that a busy machine cannot change a decision."""
    lines = Call.lines

    def timed(call, variant, reply, is_timed):
        ms = TIMES_MS.get(variant.model.served_model, 100)
        return lines(
            call, variant, {"clips": [own | {"latency_ms": ms, "busy_ms": ms} for own in reply["clips"]]}, is_timed
        )

    monkeypatch.setattr(Call, "lines", timed)
    monkeypatch.setattr(ServerRuntime, "rounds", 2)


@pytest.fixture(scope="module")
def server():
    """(a model's name -> its variant, the requests so far)"""
    requests = []

    class Scripted(Handler):
        disable_nagle_algorithm = True

        def do_POST(self):
            form = self.form()
            with wave.open(io.BytesIO(form["file"])) as file:
                audio = np.frombuffer(file.readframes(file.getnframes()), "<i2")
            spectrum, name = np.abs(np.fft.rfft(audio)), form["model"].decode()
            phone = spectrum[-500:].mean() < 0.1 * spectrum[500:1000].mean()
            clip = (len(audio) - SAMPLES) // 2 % CLIPS
            requests.append((name, form.get("prompt")))
            self.reply({"text": said(clip, int(MISTAKES.get(name, lambda *_: 0)(clip, phone)))})

    with serving(Scripted) as url:
        yield (lambda name: f"{url},served-model={name}"), requests


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    for clip in range(CLIPS):
        write_wav(folder / f"{clip}.wav", babble(clip)[: SAMPLES + 2 * clip])
    rows = [[f"{clip}.wav", said(clip), "en", clip % 40, ("sales", "billing")[clip % 2]] for clip in range(CLIPS)]
    write_table(folder / "untranscribed.csv", ["file_name", "language"], [[row[0], "en"] for row in rows])
    return write_table(folder / "calls.csv", ["file_name", "text", "language", "speaker", "Queue"], rows)


def test_it_scores_only_what_the_decision_needs_and_resumes_to_the_same_one(server, calls, tmp_path, monkeypatch):
    model, _ = server

    def run(out):
        models = map(model, ("slow", "good", "deaf", "middling"))
        return whisperq.evaluate(*models, data=calls, out=tmp_path / out, max_wer_increase=4, until_decided=True)

    whole = run("whole")
    assert (whole.choices[0].status, whole.choices[0].suggested, whole.stopped) == ("proven", "good", "decided")
    assert {row.name: row.scored_clips for row in whole.variants} == {
        "slow": 160,
        "good": 160,
        "deaf": 160,
        "middling": 160,
    }
    assert {row.timed_clips for row in whole.variants} == {40} and whole.data.clips == 160

    add = Journal.add

    def until_the_second_stretch(journal, *arguments):
        add(journal, *arguments)
        if len(journal.lines) == 4 * 40 + 15:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "add", until_the_second_stretch)
        run("broken")
    [so_far] = whisperq.report(tmp_path / "broken", out=tmp_path / "seen").runs
    assert so_far.stopped == "interrupted" and {row.scored_clips for row in so_far.variants} == {43}
    resumed = run("broken")
    assert scores(tmp_path / "broken") == scores(tmp_path / "whole")
    assert resumed["good"].worst_case_points == whole["good"].worst_case_points


@pytest.mark.slow
def test_a_time_limit_ends_in_a_report_and_the_printed_command_goes_on(server, calls, tmp_path, monkeypatch):
    model, _ = server
    add = Journal.add

    def slowly(journal, *arguments):
        add(journal, *arguments)
        if len(journal.lines) == 100:
            patch.setattr("whisperq.evaluation.runner.monotonic", lambda: float("inf"))

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "add", slowly)
        options = "--until-decided", "--time-limit", 60, "--max-wer-increase", 4
        done = cli("evaluate", model("slow"), model("good"), "--data", calls, "--out", tmp_path, *options)
    report = json.loads((tmp_path / "report.json").read_text())
    [choice] = report["choices"]
    assert (done.returncode, report["stopped"], choice["status"], report["data"]["clips"]) == (0, "time", "likely", 50)
    again = cli(*shlex.split(choice["command"])[1:])
    assert "Resuming: 100" in again.stderr and again.stdout.startswith("Another model pays off. Use good:")
    assert not (tmp_path / "unfinished.json").exists()


def test_slices_conditions_the_prompt_and_the_gate(server, calls, tmp_path):
    model, requests = server
    requests.clear()
    (tmp_path / "terms.txt").write_text("\n".join(said(clip).split()[0].upper() for clip in range(CLIPS)))
    options = "--by", "queue", "--condition", "phone", "--terms", tmp_path / "terms.txt", "--prompt", "Acme"
    options += "--current", model("middling"), "--require", "holds", "--until-decided", "--max-wer-increase", 8
    done = cli("evaluate", *map(model, ("slow", "phone-shy", "good")), "--data", calls, "--out", tmp_path, *options)
    assert done.returncode == 3 and "holds was not met: phone-shy (hurts)." in done.stderr
    assert (
        done.stdout.startswith("Another model pays off")
        and max(map(len, done.stdout.split("\n\n")[1].splitlines())) <= 100
    )
    [report] = whisperq.report(tmp_path).runs
    assert report.choices[0].suggested == "good" and report["good"].against_current.speedup == 2
    assert report["phone-shy"].error_delta == 0 and (report["slow"].terms.count, report["slow"].terms.recall) == (
        report.data.clips,
        100,
    )
    found = {(part.by, part.value): (part.clips, part.error_delta) for part in report["phone-shy"].slices}
    assert found == {
        ("language", "en"): (80, 0),
        ("queue", "billing"): (40, 0),
        ("queue", "sales"): (40, 0),
        ("condition", "phone"): (80, 20),
    }
    assert {prompt for _, prompt in requests} == {b"Acme"}


def test_the_sheet_is_filled_in_and_passed_back(server, calls, tmp_path):
    model, _ = server
    data = calls.with_name("untranscribed.csv")
    first = whisperq.evaluate(model("slow"), model("shaky"), data=data, out=tmp_path, max_disagreement=0.3, limit=100)
    with (tmp_path / "to-transcribe.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    clips = [int(row["file_name"].rpartition("/")[2].removesuffix(".wav")) for row in rows]
    assert 0 < len(clips) == first["shaky"].clips_to_transcribe and not any(clip % 20 for clip in clips)
    filled = [list((row | {"transcription": said(clip)}).values()) for row, clip in zip(rows, clips, strict=True)]
    write_table(tmp_path / "to-transcribe.csv", list(rows[0]), filled)
    assert "to-transcribe.csv" in first.choices[0].command
    assert cli(*shlex.split(first.choices[0].command)[1:]).returncode == 0
    [second] = whisperq.report(tmp_path).runs
    assert (second.scoring.metric, second.data.clips, second["shaky"].clips_to_transcribe) == ("wer", 100, 0)
    assert second["shaky"].error_delta == pytest.approx(100 * 3 * len(clips) / 2000)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--by", "qeue"], "qeue"),
        (["--terms", "empty.txt"], "empty.txt"),
        (["--condition", "noise:silent.wav:5"], "silent.wav"),
        (["--current", "no-such-model"], "--current"),
        (["--time-limit", "5", "--no-until-decided"], "--until-decided"),
    ],
)
@pytest.mark.parametrize("job", [slow("evaluate"), "compare"])
def test_bad_options_are_refused_before_any_work(small_model, calls, tmp_path, job, options, named):
    (tmp_path / "empty.txt").write_text("\n \n")
    write_wav(tmp_path / "silent.wav", np.zeros(16_000))
    done = cli(job, small_model, "--data", calls, "--out", "out", *options, cwd=tmp_path)
    assert done.returncode == 2 and named in done.stderr and not list(tmp_path.glob("out/*"))
