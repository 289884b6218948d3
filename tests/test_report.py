"""`report.html`, and saved runs rendered again."""

import json
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from helpers import cli, edit_json
from made_up import ENVIRONMENT, TEXT, baseline, judged, variant, wrong

import whisperq
from whisperq.reporting import charts
from whisperq.reporting.differences import Piece, differences
from whisperq.reporting.folder import read_reports, write_reports
from whisperq.reporting.html import render_html


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.parts = set(), set(), []
        self.feed(html.partition("</style>")[2])
        self.text = " ".join("".join(self.parts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.parts.append(data)


def a_run(gpu=None, encoder=100, **options):
    faster = variant("w8a8", encoder=encoder, change=lambda index: {"text": wrong(index % 25 == 0)})
    return judged(baseline(), faster, environment=ENVIRONMENT | {"gpu": gpu}, **options)


def saved(folder, *arguments, **options):
    write_reports([a_run(*arguments, **options)], folder)
    return folder


def test_the_page_of_a_real_run_stands_alone_and_leads_with_the_recommendation(tiny_run):
    out, _, report = tiny_run
    html = (out / "report.html").read_text()
    page = Page(html)
    assert page.text.startswith(f"Does quantization pay off? Recommendation {report['recommendation']}")
    for part in (
        "against latency",
        "Time by stage",
        "Latency distribution",
        "Peak memory",
        "By language",
        "By clip length",
    ):
        assert part in page.text
    assert "not timed: fp8" in page.text and "synthetic" in page.text
    assert not {"src", "href"} & page.attributes and "script" not in page.tags and "url(" not in html


def test_a_saved_report_reads_back_whole_and_renders_the_same(tiny_run, tmp_path):
    whisperq.report(tiny_run[0], out=tmp_path)
    for name in ("report.json", "report.md", "report.html"):
        assert (tmp_path / name).read_text() == (tiny_run[0] / name).read_text()


def test_users_text_stays_text():
    text = '"><script>alert(1)</script><img src=x onerror=y> {{ 7*7 }}'

    def hostile(index):
        return {"clip": f"{text}{index}\udce9", "text": text, "given_language": text}

    run = judged(baseline(change=lambda index: hostile(index) | {"text": TEXT}), variant(text, change=hostile), clips=3)
    run = replace(run, environment=ENVIRONMENT | {"gpu": text}, data=replace(run.data, source=text))
    for runs in ([run], [run, run]):
        html = render_html(runs)
        page = Page(html)
        assert "<script" not in html and not {"onerror", "src"} & page.attributes and page.text.count(text) > 5


def test_a_file_name_that_is_not_unicode_is_saved(tmp_path):
    def named(index):
        return {"clip": f"caf\udce9{index}.wav"}

    run = judged(baseline(change=named), variant("q", change=lambda index: named(index) | {"text": wrong(1)}), clips=2)
    write_reports([run], tmp_path)
    assert read_reports(tmp_path) == [run]


@pytest.mark.parametrize(
    "run",
    [
        lambda: judged(baseline(), clips=1),
        lambda: judged(baseline(kernels="emulated"), variant("q", kernels="emulated")),
        lambda: judged(baseline(), variant("q"), reference=""),
        lambda: judged(baseline(), variant("q", change=lambda index: {"text": ""}), reference=None),
        lambda: judged(baseline(), variant("q"), max_wer_increase=0),
    ],
    ids=["alone", "untimed", "no words", "no transcripts", "no spread"],
)
def test_a_run_with_little_to_show_still_renders(run):
    report = run()
    page = Page(render_html([report]))
    assert report.recommendation in page.text and "None" not in page.text and "nan" not in page.text.split()


def test_differences_are_the_errors_that_were_counted():
    assert differences("THE CAT SAT DOWN", "The hat sat.", "en") == [
        Piece(same="the"),
        Piece(missing="cat", extra="hat"),
        Piece(same="sat"),
        Piece(missing="down"),
    ]
    assert differences("你好世界", "你好时节", "zh") == [Piece(same="你好"), Piece(missing="世界", extra="时节")]


def test_the_best_trade_offs_are_beaten_by_none_and_hurt_nothing():
    def errors(every):
        return lambda index: {"text": wrong(index % every == 0)}

    report = judged(
        baseline(),
        variant("good", encoder=100, change=errors(50)),
        variant("beaten", encoder=200, change=errors(25)),
        variant("broken", encoder=10, change=errors(1)),
    )
    chart = charts.scatter(report.variants, report.scoring)
    assert [point.row.name for point in chart.best] == ["good", "float"]
    assert chart.points[1].error_span[1] == pytest.approx(report["good"].error_delta_ci[1]) and chart.budget == 0.5


def test_slices_show_what_the_average_hides():
    def clip(index):
        return {"given_language": "de" if index < 10 else "en", "seconds": 3.0 if index % 2 else 25.0}

    row = judged(
        baseline(change=clip), variant("q", change=lambda index: clip(index) | {"text": wrong(4 * (index < 10))})
    )["q"]
    assert row.error_delta == 2
    assert [(part.name, part.clips, part.error_delta) for part in row.by_language] == [("de", 10, 20), ("en", 90, 0)]
    assert [(part.name, round(part.rtfx * 0.4)) for part in row.by_length] == [("up to 5 s", 3), ("20 to 30 s", 25)]


def test_another_budget_gives_what_a_run_with_it_would_have(tmp_path):
    folder = saved(tmp_path / "run")
    before = (folder / "report.json").read_text()
    [strict] = whisperq.report(folder, out=tmp_path / "strict", max_wer_increase=0.1).runs
    assert strict == a_run(max_wer_increase=0.1) and (folder / "report.json").read_text() == before
    assert (a_run()["w8a8"].verdict, strict["w8a8"].verdict) == ("pays-off", "inconclusive")
    assert whisperq.report(tmp_path / "strict").runs == (strict,)


def test_a_price_gives_the_cost_of_1000_hours(small_model, tmp_path):
    # 8 s of audio in 0.4 s: 1,000 hours take 50.
    report = a_run(price_per_hour=2)
    assert [row.cost_per_1000_hours for row in report.variants] == pytest.approx([100, 50], rel=0.01)
    assert "1,000 hours of audio cost" in report.recommendation and "cost of 1,000 h" in render_html([report])
    assert (
        cli(
            "evaluate", small_model, "--data", "demo", "--limit", 1, "--price-per-hour", 3, "--out", tmp_path
        ).returncode
        == 0
    )
    row = read_reports(tmp_path)[0]["float"]
    assert row.cost_per_1000_hours == pytest.approx(3000 / row.rtfx)


def test_two_machines_side_by_side(tmp_path):
    folders = saved(tmp_path / "a", "NVIDIA A100", 400), saved(tmp_path / "h", "NVIDIA H100")
    done = cli("report", *folders, "--price-per-hour", 2, "--price-per-hour", 4, "--out", tmp_path / "both")
    assert done.returncode == 0 and "different audio" not in done.stdout, done.stderr
    a100, h100 = read_reports(tmp_path / "both")
    assert (a100["w8a8"].verdict, h100["w8a8"].verdict, h100.price_per_hour) == ("slower", "pays-off", 4)
    for text in (
        done.stdout,
        Page((tmp_path / "both" / "report.html").read_text()).text,
        (tmp_path / "both" / "report.md").read_text(),
    ):
        assert all(words in text for words in ("NVIDIA A100", "NVIDIA H100", "Keep float", "Use w8a8"))


def test_runs_that_cannot_be_compared_say_so():
    one = a_run("NVIDIA A100")
    other = replace(
        judged(baseline(), variant("w8a8", weights_digest="other")), data=replace(one.data, fingerprint="1")
    )
    text = Page(render_html([one, other])).text
    assert "different audio" in text and "not the same in every run for: w8a8" in text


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
