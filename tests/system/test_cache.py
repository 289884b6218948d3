import shutil
import subprocess
import sys

import pytest
from helpers import babble, make_whisper

import whisperq
from whisperq.runtimes.table import EXPORTERS
from whisperq.system import cache
from whisperq.system.cache import CachedFolder


def test_bundles_are_cached_by_content(small_model, tmp_path):
    def bundle(folder):
        return EXPORTERS["onnx"].bundle(whisperq.load(folder).checkpoint)

    copy = shutil.copytree(small_model, tmp_path / "copy")
    assert bundle(copy) == bundle(small_model)
    assert bundle(make_whisper(copy, seed=1)) != bundle(small_model)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WHISPERQ_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def zero_the_weights(folder):
    size = (path := folder / "decoder.data").stat().st_size
    path.write_bytes(bytes(size))


@pytest.mark.parametrize(
    "damage",
    [
        zero_the_weights,
        lambda folder: (folder / "whisperq.json").unlink(),
        lambda folder: (folder / "encoder.onnx").unlink(),
        lambda folder: folder.with_suffix(".json").write_bytes(bytes(100)),
        lambda folder: [memo.write_bytes(bytes(64)) for memo in (folder.parents[1] / "digests").iterdir()],
        shutil.rmtree,
    ],
    ids=["zeroed", "no record", "no graph", "no listing", "no digests", "gone"],
)
def test_a_damaged_entry_gives_the_same_text(small_model, own_cache, damage):
    before = whisperq.transcribe(small_model, babble(0))[0].tokens
    [folder] = own_cache.glob("onnx/*/")
    damage(folder)
    assert whisperq.transcribe(small_model, babble(0))[0].tokens == before
    assert list(own_cache.glob("onnx/*/")) == [folder]


def test_the_key_covers_the_inputs_the_code_and_the_packages(own_cache, monkeypatch, tmp_path):
    def key(source):
        (tmp_path / "package/system").mkdir(parents=True, exist_ok=True)
        (tmp_path / "package/builder.py").write_text(source)
        monkeypatch.setattr(cache, "__file__", str(tmp_path / "package/system/cache.py"))
        monkeypatch.setattr(cache, "_code_digest", code_digest)
        return CachedFolder("toy", "input").folder

    code_digest = cache._code_digest.__wrapped__
    others = {CachedFolder("toy", "other").folder, CachedFolder("toy", "input", packages=["numpy"]).folder}
    assert len({CachedFolder("toy", "input").folder, *others}) == 3
    assert key("one") == key("one") != key("two")


BUILD = """
import sys, time
from whisperq.system.cache import CachedFolder
def build(stage):
    print("built", flush=True)
    time.sleep(float(sys.argv[2]))
    (stage / "weights").write_bytes(bytes(1_000_000))
print(CachedFolder("toy", sys.argv[1]).get(build), flush=True)
sys.stdin.read()
"""


def user(name, seconds=0):
    """A process that uses an entry until its input is closed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", BUILD, name, str(seconds)], text=True, **pipes)


def kept(*names):
    return [name for name in names if CachedFolder("toy", name).folder.is_dir()]


def test_of_two_runs_one_builds(own_cache):
    outputs = [run.communicate()[0].split() for run in [user("a", 0.5), user("a", 0.5)]]
    assert sorted(map(len, outputs)) == [1, 2] and outputs[0][-1] == outputs[1][-1]


def test_the_least_used_entry_goes_unless_a_run_has_it_open(own_cache, monkeypatch):
    monkeypatch.setenv("WHISPERQ_CACHE_GB", "0.0025")
    (stranger := own_cache / "toy" / "notes").mkdir(parents=True)
    (stranger / "big").write_bytes(bytes(5_000_000))
    for name in "abac":
        user(name).communicate()
    assert kept(*"abc") == ["a", "c"]

    holder = user("a")
    holder.stdout.readline()
    for name in "cde":
        user(name).communicate()
    holder.communicate()
    assert kept(*"abcde") == ["a", "e"] and (stranger / "big").is_file()


def test_a_limit_that_is_no_number_is_refused(small_model, own_cache, monkeypatch):
    monkeypatch.setenv("WHISPERQ_CACHE_GB", "lots")
    with pytest.raises(whisperq.InputError, match="WHISPERQ_CACHE_GB must be a number of gigabytes"):
        whisperq.load(small_model)
