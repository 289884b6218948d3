"""Where W8A8's divergence comes from: the weights, or the activations that go into each kind of layer.

python -m benchmarks.outliers FLOAT_MODEL --data SRC

Each row rounds one part alone, to nearest and with a scale for each row or token, on folded windows.
"""

import argparse
from collections import defaultdict
from contextlib import ExitStack
from typing import Any

import torch

from whisperq.checkpoint import open_checkpoint
from whisperq.data.selection import selecting
from whisperq.decoding import DEFAULT_FOLD, lay_out
from whisperq.decoding.sinks import sinks_of
from whisperq.quantization.calibration import prepare_calibration
from whisperq.quantization.folded import folded_inputs, forward
from whisperq.quantization.search.sensitivity import round_to_nearest
from whisperq.reporting.markdown import table
from whisperq.runtimes.transformers.engine import load_pretrained
from whisperq.system.tables import Table


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--data", required=True)
    parser.add_argument("--limit", type=int, default=8)
    arguments = parser.parse_args()

    base = open_checkpoint(arguments.model)
    model, inputs = load_pretrained(base, torch.float32), []
    with selecting() as select:
        clips = select.evaluation(arguments.data, arguments.limit)
        for example in prepare_calibration(base, clips, "model", None).examples:
            layout = lay_out(len(audio := example.audio()), DEFAULT_FOLD, sinks_of(base))
            own = folded_inputs(audio, example.tokens, base.shape.mels, layout)
            inputs.append({name: tensor[None] for name, tensor in own.items()})
    first = len(base.vocabulary.prefix("en")) - 1

    def log_probabilities() -> torch.Tensor:
        return model.proj_out(torch.cat([forward(model, **each)[0, first:] for each in inputs])).log_softmax(1)

    expected = log_probabilities()

    def millinats() -> str:
        return f"{1000 * (expected.exp() * (expected - log_probabilities())).sum(1).mean():.2f}"

    kinds, rows = defaultdict(list), []
    for name in base.shape.linears():
        kinds[f"{name.split('.')[1]} {name.rpartition('.')[2].replace('k_', 'q_').replace('v_', 'q_')}"].append(name)
    for kind, names in kinds.items():
        peaks: dict[Any, list[torch.Tensor]] = defaultdict(list)

        def rounded(module: Any, given: tuple[torch.Tensor], peaks: Any = peaks) -> torch.Tensor:
            peaks[module].append((given[0].abs().amax(-1) / given[0].square().mean(-1).sqrt()).flatten())
            return round_to_nearest(given[0], 8, given[0].shape[-1])

        with ExitStack() as hooks:
            for name in names:
                hooks.enter_context(model.get_submodule(name).register_forward_pre_hook(rounded))
            cost = millinats()
        worst = max(torch.cat(own).median() for own in peaks.values())
        rows.append([f"inputs of the {kind.replace('q_proj', 'q, k and v')}", cost, f"{worst:.0f}"])
    for linear in map(model.get_submodule, base.shape.linears()):
        linear.weight.copy_(round_to_nearest(linear.weight, 8, linear.in_features))
    rows.append(["all weights", millinats(), ""])
    print(table(Table(["rounded", "millinats a token", "a token's peak over its RMS, in the worst layer"], rows)))


if __name__ == "__main__":
    main()
