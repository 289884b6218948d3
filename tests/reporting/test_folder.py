from made_up import baseline, judged, variant, wrong

from whisperq.reporting.folder import read_reports, write_reports


def test_a_file_name_that_is_not_unicode_is_saved(tmp_path):
    def named(index):
        return {"clip": f"caf\udce9{index}.wav"}

    run = judged(baseline(change=named), variant("q", change=lambda index: named(index) | {"text": wrong(1)}), clips=2)
    write_reports([run], tmp_path)
    assert read_reports(tmp_path) == [run]
