from made_up import baseline, judged, variant

from whisperq.reporting.markdown import render_markdown


def test_users_text_stays_text_in_markdown():
    hostile = "<script>x</script> | ![a](http://b)\n# c"
    report = judged(baseline(), variant("q|`r`", change=lambda index: {"text": hostile}))
    page = render_markdown([report])
    assert "<script>" not in page and "![a]" not in page and "\n# c" not in page
    assert "| q\\|\\`r\\` |" in page
