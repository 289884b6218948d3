# Generated from the code by `make docs`.

from collections.abc import Iterable, Sequence

from whisperq.audio.speech import Sensitivity as Sensitivity
from whisperq.audio.waveform import Floats as Floats
from whisperq.checkpoint.record import CheckRecord as CheckRecord
from whisperq.checkpoint.record import PruningRecord as PruningRecord
from whisperq.checkpoint.record import Settings as Settings
from whisperq.commands.export import Export as Export
from whisperq.commands.inspect import Inspected as Inspected
from whisperq.commands.inspect import Inspection as Inspection
from whisperq.commands.publish import Published as Published
from whisperq.commands.report import Rendered as Rendered
from whisperq.decoding.engine import Execution as Execution
from whisperq.decoding.model import Model as Model
from whisperq.decoding.recording import Audio as Audio
from whisperq.decoding.stream import Stream as Stream
from whisperq.decoding.transcript import Drafting as Drafting
from whisperq.decoding.transcript import Segment as Segment
from whisperq.decoding.transcript import Transcript as Transcript
from whisperq.decoding.transcript import Word as Word
from whisperq.diagnose.estimates import Diagnosis as Diagnosis
from whisperq.diagnose.estimates import Estimate as Estimate
from whisperq.diagnose.estimates import Explanation as Explanation
from whisperq.diagnose.floor import Stage as Stage
from whisperq.diagnose.hardware import Hardware as Hardware
from whisperq.diagnose.profile import Comparison as Comparison
from whisperq.diagnose.profile import ModelProfile as ModelProfile
from whisperq.diagnose.profile import Profile as Profile
from whisperq.errors import InputError as InputError
from whisperq.errors import WhisperqError as WhisperqError
from whisperq.evaluation.results import Data as Data
from whisperq.evaluation.results import Trial as Trial
from whisperq.options import PathLike as PathLike
from whisperq.quantization.build import Quantized as Quantized
from whisperq.quantization.build import Search as Search
from whisperq.reporting.invocation import Invocation as Invocation
from whisperq.reporting.report import Best as Best
from whisperq.reporting.report import Choice as Choice
from whisperq.reporting.report import Report as Report
from whisperq.scoring.metric import ErrorRate as ErrorRate
from whisperq.scoring.rows import Against as Against
from whisperq.scoring.rows import Failures as Failures
from whisperq.scoring.rows import JudgedSlice as JudgedSlice
from whisperq.scoring.rows import Line as Line
from whisperq.scoring.rows import Recall as Recall
from whisperq.scoring.rows import Row as Row
from whisperq.scoring.rows import Scoring as Scoring
from whisperq.scoring.rows import Slice as Slice
from whisperq.scoring.rows import Speculation as Speculation
from whisperq.scoring.rows import Spread as Spread
from whisperq.scoring.rows import WorseClip as WorseClip

__version__: str
__all__ = ['Against', 'Audio', 'Best', 'CheckRecord', 'Choice', 'Comparison', 'Data', 'Diagnosis', 'Drafting', 'ErrorRate', 'Estimate', 'Execution', 'Explanation', 'Export', 'Failures', 'Floats', 'Hardware', 'InputError', 'Inspected', 'Inspection', 'Invocation', 'JudgedSlice', 'Line', 'Model', 'ModelProfile', 'PathLike', 'Profile', 'PruningRecord', 'Published', 'Quantized', 'Recall', 'Rendered', 'Report', 'Row', 'Scoring', 'Search', 'Segment', 'Sensitivity', 'Settings', 'Slice', 'Speculation', 'Spread', 'Stage', 'Stream', 'Transcript', 'Trial', 'WhisperqError', 'Word', 'WorseClip', 'compare', 'evaluate', 'explain', 'export', 'inspect', 'load', 'profile', 'publish', 'quantize', 'report', 'serve', 'transcribe']

def compare(model: PathLike, *, data: PathLike, out: PathLike,
    recipes: PathLike | Sequence[PathLike] = ("w8a8", "w4a16", "fp8"), calibration: PathLike | None = None,
    samples: int | None = None, calibration_text: str = "model", prune: bool | None = None,
    objective: str | None = None, max_size: str | float | None = None, channel: int | None = None,
    track: int | None = None, limit: int | None = None, language: str | None = None,
    text_column: str | None = None, audio_column: str | None = None, seed: int = 0, encoding: str | None = None,
    skip_bad: bool = False, base_model: PathLike | None = None, runtime: str | Sequence[str] | None = None,
    device: str | None = None, threads: int | None = None, runtime_python: PathLike | None = None,
    batch_size: int | Iterable[int] | None = None, fold: int | None = None, merge: int | None = None,
    draft: PathLike | None = None, draft_fold: int | None = None, beam_size: int | None = None,
    vad: bool | None = None, max_wer_increase: float | None = None, max_disagreement: float | None = None,
    price_per_hour: float | None = None, ray: str | None = None, timed_clips: int | None = None,
    current: PathLike | None = None, until_decided: bool | None = None, time_limit: float | None = None,
    settle_all: bool = False, by: list[str] | Sequence[str] | None = None,
    condition: list[str] | Sequence[str] | None = None, terms: PathLike | None = None, prompt: str | None = None,
    languages: str | Sequence[str] | None = None, overwrite: bool = False) -> Report:
    """Leaves a checkpoint for each recipe in `out/<recipe>`, the report in `out`, and the suggested row in `out/best`."""
def evaluate(baseline: PathLike, *candidates: PathLike | Sequence[PathLike], data: PathLike, out: PathLike,
    channel: int | None = None, track: int | None = None, limit: int | None = None, language: str | None = None,
    text_column: str | None = None, audio_column: str | None = None, seed: int = 0, encoding: str | None = None,
    skip_bad: bool = False, base_model: PathLike | None = None, runtime: str | Sequence[str] | None = None,
    device: str | None = None, threads: int | None = None, runtime_python: PathLike | None = None,
    batch_size: int | Iterable[int] = 1, concurrency: int | Iterable[int] = 1, fold: int | None = None,
    merge: int | None = None, draft: PathLike | None = None, draft_fold: int | None = None,
    beam_size: int | None = None, vad: bool | None = None, max_wer_increase: float | None = None,
    max_disagreement: float | None = None, price_per_hour: float | None = None, ray: str | None = None,
    timed_clips: int | None = None, current: PathLike | None = None, until_decided: bool | None = None,
    time_limit: float | None = None, settle_all: bool = False, by: list[str] | Sequence[str] | None = None,
    condition: list[str] | Sequence[str] | None = None, terms: PathLike | None = None, prompt: str | None = None,
    languages: str | Sequence[str] | None = None, overwrite: bool = False) -> Report:
    """Each model is `[NAME=]MODEL[,runtime=R][,quantization=fp8][,served-model=M]`, where MODEL may be a URL."""
def explain(model: PathLike, gpu: str | Iterable[str] = "this", *,
    price_per_hour: float | Iterable[float] | None = None, measured_ms: float | None = None,
    batch_size: int | Iterable[int] = (1, 32), tokens: int = 30, threads: int | None = None) -> Explanation:
    """Estimates from the model's config alone, for clips that produce `tokens` each and for full windows of speech."""
def export(model: PathLike, to: str = "onnx", *, out: PathLike, base_model: PathLike | None = None,
    model_filename: str | None = None, calibration: PathLike | None = None, fold: int | None = None,
    merge: int | None = None, overwrite: bool = False) -> Export:
    """Saves the model for a runtime, with the checkpoint's own integers, and proves that the result runs."""
def inspect(src: PathLike, *, channel: int | None = None, track: int | None = None, limit: int | None = None,
    language: str | None = None, text_column: str | None = None, audio_column: str | None = None, seed: int = 0,
    encoding: str | None = None) -> Inspection:
    """Decodes every clip, in the source's own order, or a sample of `limit`. Bad audio is a result, and no error."""
def load(model: PathLike, runtime: str | None = None, *, base_model: PathLike | None = None,
    device: str | None = None, threads: int | None = None, runtime_python: PathLike | None = None,
    fold: int | None = None, merge: int | None = None, draft: PathLike | None = None,
    draft_fold: int | None = None, beam_size: int | None = None, vad: bool | None = None,
    batch_size: int = 1) -> Model:
    """Loads a Hub id, a checkpoint folder or an export. `batch_size` is for vLLM: the windows to make room for."""
def profile(*models: PathLike | Sequence[PathLike], text: str | None = None, audio: PathLike | None = None,
    language: str | None = None, max_tokens: int = 200, device: str | None = None, threads: int | None = None,
    channel: int | None = None, track: int | None = None) -> Profile:
    """Profiles any transformers encoder-decoders on one input. They take turns, and each time is a median."""
def publish(checkpoint: PathLike, repo_id: str, *, report: PathLike | None = None, private: bool = False,
    revision: str | None = None, create_pr: bool = False, base_model: str | None = None,
    license: str | None = None, dataset_name: str | None = None, dry_run: bool = False,
    out: PathLike | None = None, overwrite: bool = False) -> Published:
    """Uploads the folder's own files and a generated card, in one commit. Running it again is safe."""
def quantize(model: PathLike, recipe: PathLike = "w8a8", *, out: PathLike, calibration: PathLike | None = None,
    samples: int | None = None, calibration_text: str = "model", prune: bool | None = None,
    channel: int | None = None, track: int | None = None, limit: int | None = None, language: str | None = None,
    text_column: str | None = None, audio_column: str | None = None, seed: int = 0, encoding: str | None = None,
    skip_bad: bool = False, base_model: PathLike | None = None, objective: str | None = None,
    max_size: str | float | None = None, max_wer_increase: float | None = None,
    max_disagreement: float | None = None, data: PathLike | None = None, runtime: str | None = None,
    device: str | None = None, threads: int | None = None, runtime_python: PathLike | None = None,
    overwrite: bool = False) -> Quantized:
    """Quantizes a float checkpoint, and saves it in `out` once the saved files have passed a check against float."""
def report(*folders: PathLike | Sequence[PathLike], out: PathLike | None = None,
    max_wer_increase: float | None = None, max_disagreement: float | None = None,
    price_per_hour: float | Sequence[float] | None = None, overwrite: bool = False) -> Rendered:
    """Judges saved runs again, and measures nothing. With no `out`, one folder is rendered where it is,"""
def serve(model: PathLike, *, host: str = "127.0.0.1", port: int = 8000, no_auth: bool = False,
    allow_origin: list[str] | Sequence[str] | None = None, batch_size: int | None = None,
    max_upload_mb: float = 250, max_seconds: float = 7200, max_queue: int = 64, runtime: str | None = None,
    base_model: PathLike | None = None, channel: str | int | None = None, track: int | None = None,
    language: str | None = None, task: str | None = None, prompt: str | None = None, timestamps: bool = False,
    max_tokens: int | None = None, timeout: float | None = None, languages: str | Sequence[str] | None = None,
    word_timestamps: bool = False, temperature: float = 0, device: str | None = None, threads: int | None = None,
    runtime_python: PathLike | None = None, fold: int | None = None, merge: int | None = None,
    draft: PathLike | None = None, draft_fold: int | None = None, beam_size: int | None = None,
    vad: bool | None = None) -> None:
    """Serves OpenAI's audio API. It returns after SIGTERM or Ctrl-C, once the accepted requests are answered."""
def transcribe(model: PathLike, audio: Audio | Sequence[Audio], *, channel: str | int | None = None,
    track: int | None = None, language: str | None = None, task: str | None = None, prompt: str | None = None,
    timestamps: bool = False, max_tokens: int | None = None, timeout: float | None = None,
    languages: str | Sequence[str] | None = None, word_timestamps: bool = False, temperature: float = 0,
    runtime: str | None = None, base_model: PathLike | None = None, device: str | None = None,
    threads: int | None = None, runtime_python: PathLike | None = None, fold: int | None = None,
    merge: int | None = None, draft: PathLike | None = None, draft_fold: int | None = None,
    beam_size: int | None = None, vad: bool | None = None, batch_size: int | None = None) -> list[Transcript]:
    """Loads the model, and returns one transcript for each recording, in order."""
