import subprocess
import sys

from helpers import ROOT


def test_the_gpu_benchmark_needs_only_torch_and_transformers(small_model):
    hidden = ["av", "onnx", "onnxruntime", "ml_dtypes", "jiwer", "llmcompressor", "compressed_tensors", "datasets"]
    script = f"import sys; sys.modules.update(dict.fromkeys({hidden})); from benchmarks.gpu import main; main()"
    options = [small_model / "config.json", *"--batch-sizes 2 --tokens 3 --seconds 2 --fold 16 --repeats 1".split()]
    done = subprocess.run([sys.executable, "-c", script, *options], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows = [line.split(" | ")[:2] for line in done.stdout.splitlines()[5:]]
    assert rows == [
        *([f"| {name}", "native"] for name in ("float", "w8a8", "w4a16")),
        ["| fp8", "emulated, so not timed"],
    ]
