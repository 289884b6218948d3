"""From audio to text, written once for every runtime."""

from whisperq.decoding.engine import Engine, Execution, Heads, Kernels, Steps
from whisperq.decoding.features import log_mel
from whisperq.decoding.folding import DEFAULT_FOLD, Layout, Thinning, lay_out
from whisperq.decoding.greedy import GreedyEngine
from whisperq.decoding.model import Model
from whisperq.decoding.rules import Rules
from whisperq.decoding.transcript import RUNAWAYS, Decoded, Drafting, Options, Stopwatch, Transcript, Window
