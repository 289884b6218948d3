import json

import pytest
from command_line import cli
from helpers import edit_json
from made_up import a_run
from pages import Page

import whisperq
from whisperq.reporting.folder import read_reports, write_reports
from whisperq.reporting.html import render_html


def saved(folder, *arguments, **options):
    write_reports([a_run(*arguments, **options)], folder)
    return folder


def test_a_saved_report_reads_back_whole_and_renders_the_same(tiny_run, tmp_path):
    whisperq.report(tiny_run[0], out=tmp_path)
    for name in ("report.json", "report.md", "report.html"):
        assert (tmp_path / name).read_text() == (tiny_run[0] / name).read_text()


def test_another_budget_gives_what_a_run_with_it_would_have(tmp_path):
    folder = saved(tmp_path / "run")
    before = (folder / "report.json").read_text()
    [strict] = whisperq.report(folder, out=tmp_path / "strict", max_wer_increase=0.1).runs
    assert strict == a_run(max_wer_increase=0.1) and (folder / "report.json").read_text() == before
    assert (a_run(max_wer_increase=5)["w8a8"].verdict, strict["w8a8"].verdict) == ("pays-off", "inconclusive")
    assert whisperq.report(tmp_path / "strict").runs == (strict,)


def test_a_price_gives_the_cost_of_1000_hours(small_model, tmp_path):
    # 8 s of audio in 0.4 s: 1,000 hours take 50.
    report = a_run(price_per_hour=2)
    assert list(map(report.cost, report.variants)) == pytest.approx([100, 50], rel=0.01)
    assert "cost of 1,000 h" in render_html([report])
    assert (
        cli(
            "evaluate", small_model, "--data", "demo", "--limit", 1, "--price-per-hour", 3, "--out", tmp_path
        ).returncode
        == 0
    )
    [report] = read_reports(tmp_path)
    assert report.cost(report["float"]) == pytest.approx(3000 / report["float"].rtfx)


def test_two_machines_side_by_side(tmp_path):
    folders = saved(tmp_path / "a", "NVIDIA A100", 400), saved(tmp_path / "h", "NVIDIA H100")
    done = cli("report", *folders, "--price-per-hour", 2, "--price-per-hour", 4, "--out", tmp_path / "both")
    assert done.returncode == 0 and "different audio" not in done.stdout, done.stderr
    a100, h100 = read_reports(tmp_path / "both")
    assert (a100["w8a8"].verdict, h100["w8a8"].verdict, h100.price_per_hour) == ("slower", "inconclusive", 4)
    for text in (
        done.stdout,
        Page((tmp_path / "both" / "report.html").read_text()).text,
        (tmp_path / "both" / "report.md").read_text(),
    ):
        assert all(words in text for words in ("NVIDIA A100", "NVIDIA H100", "Keep float", "is likely to pay off"))


def test_bad_input_is_explained_and_nothing_is_lost(tmp_path):
    one, two, three = (saved(tmp_path / name) for name in "123")
    for folders, options, message in [
        ([tmp_path], {}, r"has no report\.json"),
        ([one, two], {"out": one, "overwrite": True}, "would be lost"),
        ([one], {"out": two}, "--overwrite"),
        ([one, two], {"price_per_hour": [1, 2, 3]}, "3 prices for 2"),
        ([one], {"price_per_hour": 0}, "--price-per-hour must be above 0"),
    ]:
        with pytest.raises(whisperq.InputError, match=message):
            whisperq.report(folders, **options)
    rows = json.loads((three / "report.json").read_text())["variants"]
    for changes, message in [
        ({"variants": rows[1:]}, "baseline's row is missing"),
        ({"variants": [rows[0] | {"rtfx": "fast"}]}, r"variants\.0\.rtfx"),
        ({"format_version": 99}, "newer whisperq"),
    ]:
        edit_json(three / "report.json", **changes)
        with pytest.raises(whisperq.InputError, match=message):
            whisperq.report(three)
