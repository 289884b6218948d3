"""`report.html`, and saved runs rendered again."""

from dataclasses import replace

import pytest
from made_up import ENVIRONMENT, TEXT, a_run, baseline, judged, variant, wrong
from pages import Page

from whisperq.reporting import html as charts
from whisperq.reporting.answer import answers
from whisperq.reporting.folder import read_reports
from whisperq.reporting.html import Piece, differences, render_html


def test_the_page_of_a_real_run_stands_alone_and_leads_with_the_recommendation(tiny_run):
    out = tiny_run[0]
    html = (out / "report.html").read_text()
    page = Page(html)
    assert page.text.startswith(answers(read_reports(out)[0])[0].headline)
    for part in (
        "against latency",
        "Time by stage",
        "Latency distribution",
        "Peak memory",
        "Settings that were tried",
        "By clip length",
    ):
        assert part in page.text
    assert "not timed: fp8" in page.text and "synthetic" in page.text
    assert not {"src", "href"} & page.attributes and "script" not in page.tags and "url(" not in html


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


@pytest.mark.parametrize(
    "run",
    [
        lambda: judged(baseline(), clips=1),
        lambda: judged(baseline(kernels="emulated"), variant("q", kernels="emulated")),
        lambda: judged(baseline(), variant("q"), reference="[no speech]"),
        lambda: judged(baseline(), variant("q", change=lambda index: {"text": ""}), reference=None),
        lambda: judged(baseline(), variant("q"), max_wer_increase=0),
    ],
    ids=["alone", "untimed", "no words", "no transcripts", "no spread"],
)
def test_a_run_with_little_to_show_still_renders(run):
    report = run()
    page = Page(render_html([report]))
    assert answers(report)[0].headline in page.text and "None" not in page.text and "nan" not in page.text.split()


def test_differences_are_the_errors_that_were_counted():
    assert differences("THE CAT SAT DOWN", "The hat sat.", "en") == [
        Piece(same="the"),
        Piece(missing="cat", extra="hat"),
        Piece(same="sat"),
        Piece(missing="down"),
    ]
    assert differences("你好世界", "你好时节", "zh") == [Piece(same="你好"), Piece(missing="世界", extra="时节")]
    assert differences("in zwanzig Minuten zum Haupt Bahnhof", "in 20 Minuten am Hauptbahnhof", "de") == [
        Piece(same="in zwanzig minuten"),
        Piece(missing="zum", extra="am"),
        Piece(same="haupt bahnhof"),
    ]
    assert differences("用 Google Maps", "用", "zh") == [Piece(same="用"), Piece(missing="google maps")]


def test_the_best_trade_offs_are_beaten_by_none_and_are_proven():
    def errors(every):
        return lambda index: {"text": wrong(index % every == 0)}

    report = judged(
        baseline(),
        variant("good", encoder=100, change=errors(50)),
        variant("beaten", encoder=200, change=errors(25)),
        variant("broken", encoder=10, change=errors(1)),
        variant("undecided", encoder=20, change=errors(11)),
        clips=400,
    )
    chart = charts.scatter_of(report.variants, report.scoring)
    assert [point.row.name for point in chart.best] == ["good", "float"]
    assert chart.points[1].error_span[1] == pytest.approx(report["good"].error_delta_ci[1]) and chart.budget == 0.5


def test_runs_that_cannot_be_compared_say_so():
    one = a_run("NVIDIA A100")
    other = replace(
        judged(baseline(), variant("w8a8", weights_digest="other")), data=replace(one.data, fingerprint="1")
    )
    text = Page(render_html([one, other])).text
    assert "different audio" in text and "not the same in every run for: w8a8" in text
    assert "Scored with whisperq normalizer 3 (transformers " in text and "different normalizers" not in text
    stored = replace(one, scoring=replace(one.scoring, normalizer=None))
    assert "different normalizers" in Page(render_html([one, stored])).text
    assert "Scored with" not in Page(render_html([stored])).text
