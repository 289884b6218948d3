"""What the release wrote opens whole, and what is written today has every field that it had."""

import shutil
from pathlib import Path

import pytest

import whisperq
from whisperq.checkpoint import Record
from whisperq.checkpoint.portable import without_paths

from .samples import CLIP, HEARD, STORED, fields, read, run

pytestmark = pytest.mark.xdist_group("release")


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    monkeypatch.setenv("WHISPERQ_ACTIVATION_BITS", "7")  # as the samples were made, and as every CPU can


# What version 1 of a report had, and version 2 derives or has moved. CHANGELOG.md maps each.
# `best` is a folder beside it, which the samples lack.
GONE = {
    "": "format_version recommendation choices best",
    "data": "notes",
    "variants": "fold merge draft fold_speedup merge_speedup draft_speedup quantization_speedup factors "
    "metric by_language size_ratio cost_per_1000_hours calibration_overlap undecided reason accuracy verdict "
    "runtime_error_delta runtime_error_delta_ci on_top_error_delta on_top_error_delta_ci current_clips current_speedup "
    "current_speedup_ci current_error_delta current_error_delta_ci current_worst_case_points",
}


def facts(run):
    def kept(content, part):
        return {key: value for key, value in content.items() if key not in GONE[part].split()}

    rows = [kept(row, "variants") for row in run["variants"]]
    for row, old in zip(rows, run["variants"], strict=True):
        if old.get("on_top_error_delta") is not None:  # it is now held against float with the same beams
            row |= {name: old[f"on_top_{name}"] for name in ("error_delta", "error_delta_ci")}
            del row["worst_case_points"], row["seen_worst_case_points"]
    return kept(run, "") | {"data": kept(run["data"], "data"), "variants": rows}


def changes(old, new, path=""):
    """Where `new` lacks a value of `old`. It may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        lost = [f"{path}.{key} is gone" for key in old if key not in new]
        return lost + [text for key in old if key in new for text in changes(old[key], new[key], f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list | tuple) and len(old) == len(new):
        return [text for at, item in enumerate(old) for text in changes(item, new[at], f"{path}[{at}]")]
    return [] if new == (pytest.approx(old) if isinstance(old, float) else old) else [f"{path}: {old!r} is {new!r}"]


def heard(model, runtime=None):
    loaded = whisperq.load(model, runtime, threads=1)
    return list(loaded.transcribe(CLIP, "en", max_tokens=HEARD["max_tokens"]).tokens)


@pytest.mark.parametrize(("model", "runtime"), [("float", None), ("w8a8", None), ("w8a8", "torch"), ("onnx", None)])
def test_a_stored_model_writes_the_same_tokens(model, runtime):
    assert heard(model, runtime) == HEARD["tokens"][model]


@pytest.mark.parametrize(
    ("model", "runtime"), [("w4a16", "onnx"), ("onnx", "onnx"), ("onnx", "stock"), ("run/best", "onnx")]
)
def test_a_model_of_the_second_release_writes_the_same_tokens(load_in, model, runtime):
    then, loaded = read("d9ddd3b/tokens.json")[model], load_in(f"d9ddd3b/{model}", runtime, threads=1)
    assert list(loaded.transcribe(CLIP.with_name(then["clip"]), "en", max_tokens=4).tokens) == then["tokens"]
    assert (loaded.engine.thinning.fold, loaded.engine.thinning.merge) == (
        (16, 50) if model == "onnx" else (None, None)
    )


def test_the_second_releases_winner_gives_a_card_and_its_recipe_still_runs(small_model):
    run("publish", "d9ddd3b/run/best", "someone/model", "--dry-run", "--out", "card.md")
    assert "someone/model" in Path("card.md").read_text(encoding="utf-8")
    made = whisperq.quantize(small_model, "d9ddd3b/w4a16/recipe.yaml", out="fresh", calibration="demo", samples=1)
    assert made.scheme == "w4a16" and fields(read("d9ddd3b/w4a16/whisperq.json")) <= fields(read("fresh/whisperq.json"))


def test_the_stored_export_runs_as_a_draft():
    """Only a draft that shares the target's encoder opens `cross.onnx`."""
    [drafted] = whisperq.transcribe("w8a8", CLIP, language="en", draft="onnx", max_tokens=HEARD["max_tokens"])
    assert list(drafted.tokens) == HEARD["tokens"]["w8a8"]
    assert drafted.drafting.accepted > 0


def test_the_stored_checkpoint_exports_with_its_record():
    whisperq.export("w8a8", "onnx", out="fresh")
    record = read("fresh/whisperq.json")
    assert fields(read("onnx/whisperq.json")) - fields(record) == {"checkpoint.calibration.source"}  # it may be a path
    source = without_paths(Record.read(Path("w8a8"))).to_json()
    assert changes(source, record["checkpoint"]) == [] and source["digest"] == read("w8a8/whisperq.json")["digest"]
    assert heard("fresh") == HEARD["tokens"]["onnx"]


@pytest.mark.parametrize("recipe", ["w8a8/recipe.yaml", "own-recipe.yaml"])
def test_a_stored_recipe_makes_a_checkpoint_with_every_released_key(recipe):
    made = whisperq.quantize("float", recipe, out="fresh", calibration="demo", samples=1)
    record, released = read("fresh/whisperq.json"), read("w8a8/whisperq.json")
    assert made.scheme == "w8a8"
    assert fields(released) - fields(record) == set()
    assert set(released["files"]) <= set(record["files"])
    assert record["base_digest"] == released["base_digest"]


@pytest.mark.parametrize("folder", ["report", "drafted", "side-by-side", "decided", "d9ddd3b/run"])
def test_a_stored_report_renders_again_with_every_value(folder):
    stored = read(STORED / folder / "report.json")
    runs = stored.get("runs", [stored])
    rendered = whisperq.report(folder)
    assert changes(list(map(facts, runs)), [each.to_json() for each in rendered.runs]) == []
    assert whisperq.report(folder).runs == rendered.runs and read(f"{folder}/report.json")["format_version"] == 2
    for old, new in zip(runs, rendered.runs, strict=True):
        for was, row in zip(old["variants"], new.variants, strict=True):
            assert [row.techniques.get(name) for name in ("fold", "draft")] == [was["fold"], was["draft"]]
            if was.get("on_top_error_delta") is not None:
                assert row.against == "float+beam2" and row.worst_case_points > row.error_delta_ci[1]
            assert (new.size_ratio(row), new.cost(row)) == (was["size_ratio"], was["cost_per_1000_hours"])
            assert (row.against_current and row.against_current.speedup) == was.get("current_speedup")
            assert (row.against_runtime and row.against_runtime.error_delta) == was["runtime_error_delta"]
            assert [part.error_rate for part in row.slices] == [part["error_rate"] for part in was["by_language"]]
    assert all(choice.status and choice.command for each in rendered.runs for choice in each.choices)
    for view in ("report.md", "report.html"):
        text = Path(folder, view).read_text(encoding="utf-8")
        assert [row["name"] for each in runs for row in each["variants"] if row["name"] not in text] == []
    for lines in (STORED / folder).glob("clips.jsonl"):
        assert changes(read(lines), read(f"{folder}/clips.jsonl")) == []


@pytest.mark.parametrize("model", ["w8a8", "onnx"])
def test_a_stored_model_and_report_give_a_card(model):
    printed = run("publish", model, "someone/model", "--report", "report", "--dry-run", "--out", "card.md")
    [row] = (row for row in read("report/report.json")["variants"] if row["name"] == "w8a8")
    assert set(read(f"{model}/whisperq.json")["files"]) <= set(printed.split())
    card = Path("card.md").read_text(encoding="utf-8")
    assert "someone/model" in card
    assert f"{row['speedup']:.2f}" in card


@pytest.mark.parametrize(
    ("folder", "options"),
    [
        ("report", "--runtime onnx,ctranslate2 --batch-size 1,2 --price-per-hour 0.5"),
        ("drafted", "--draft w8a8"),
    ],
    ids=["report", "drafted"],
)
def test_a_fresh_run_has_the_released_rows_and_fields(folder, options):
    run(*f"evaluate float w8a8 --data demo --limit 1 --fold 16 --threads 1 --out fresh {options}".split())
    fresh, released = read("fresh/report.json"), read(f"{folder}/report.json")

    def rows(report):
        keys = ("baseline", "plain", "undrafted", "candidate", "runtime", "scheme", "batch_size")
        return {row["name"]: {key: row[key] for key in keys} for row in report["variants"]}

    assert rows(fresh) == rows(released)
    assert fresh["variants"][0]["name"] == "float"
    assert fields(facts(released)) - fields(fresh) == set()
    assert fields(read(f"{folder}/clips.jsonl")) - fields(read("fresh/clips.jsonl")) == set()
