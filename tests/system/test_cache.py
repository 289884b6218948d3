import shutil

from helpers import make_whisper

import whisperq
from whisperq.runtimes.bundles import bundle_for


def test_bundles_are_cached_by_content(small_model, tmp_path):
    def bundle(folder):
        return bundle_for(whisperq.load(folder).checkpoint, "onnx")

    copy = shutil.copytree(small_model, tmp_path / "copy")
    assert bundle(copy) == bundle(small_model)
    assert bundle(make_whisper(copy, seed=1)) != bundle(small_model)
