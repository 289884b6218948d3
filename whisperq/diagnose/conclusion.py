"""`explain` on a terminal: a table for each card, and the conclusion. Every estimated figure carries a tilde."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from whisperq.audio.waveform import WINDOW_SECONDS
from whisperq.diagnose.estimates import TOKENS_A_SECOND, WINDOW_TOKENS, Estimate, Explanation
from whisperq.diagnose.hardware import Hardware
from whisperq.system.tables import Table
from whisperq.system.terminal import paragraph, plain_table

_LEAST_SPEEDUP = 1.1
_AS_GOOD = 0.98  # of the best scheme's speed
# On a card, a tenth of the 100 ms that vLLM was reported to take for one clip. The manual quotes that.
_LOST_IN_OVERHEAD_MS = 10


def render_explanation(found: Explanation) -> str:
    seconds = min(WINDOW_SECONDS, found.tokens / TOKENS_A_SECOND)
    opening = (
        f"ESTIMATE for {found.model}, from its config and peak rates, with no folding, merging or draft. Nothing was "
        f"run, and real programs are slower. A clip is {found.tokens} tokens in {seconds:.3g} s, and a window of a "
        f"long recording {WINDOW_TOKENS} in {WINDOW_SECONDS} s. Times are the least for a batch, gains the most over "
        "float, and h/h the most hours of audio an hour."
    )
    blocks, conclusions = [paragraph(opening)], []
    for card in found.cards:
        clips, windows = (
            [each for each in own if each.card == card.name] for own in (found.schemes, found.full_windows)
        )
        blocks += paragraph(_rates(card)), plain_table(_table(card, clips, windows))
        conclusions.append(" ".join(_about_card(card, clips, windows)))
    conclusions += [*_between_cards(found), *([found.diagnosis.advice] if found.diagnosis else [])]
    conclusions.append("All of this is estimated. whisperq compare measures it, with the error rate.")
    return "\n\n".join([*blocks, *map(paragraph, conclusions)])


def _about(number: float) -> str:
    """To two digits, since a third would look measured."""
    return f"~{float(f'{number:.2g}'):,.10g}"


def _rates(card: Hardware) -> str:
    return (
        f"{card.name} ({'measured here' if card.measured else 'published peaks'}: {card.float_ops / 1e12:.3g} TFLOP/s, "
        f"{card.int8_ops / 1e12:.4g} int8 TOP/s, {card.bandwidth / 1e9:,.0f} GB/s)"
    )


def _table(card: Hardware, clips: Sequence[Estimate], windows: Sequence[Estimate]) -> Table:
    def cells(each: Estimate) -> list[str]:
        figures = [_about(each.floor_ms), f"~{each.max_speedup:.1f}x", _about(each.max_rtfx)]
        return ["-"] * len(figures) if each.fits is False else figures

    rows = [
        [
            *(str(clip.batch_size), clip.scheme, clip.kernels),
            _about((window.weight_bytes + window.cache_bytes) / 1e9) + " (too much)" * (window.fits is False),
            *(*cells(clip), *cells(window)),
        ]
        for clip, window in zip(clips, windows, strict=True)
    ]
    header = ["batch", "scheme", "kernels", "GB", "clip ms", "gain", "h/h", "window ms", "gain", "h/h"]
    return Table(header, rows, (1, 2))


def _fastest(estimates: Sequence[Estimate]) -> Estimate | None:
    return max((each for each in estimates if each.fits is not False), key=lambda each: each.max_rtfx, default=None)


def _about_card(card: Hardware, clips: Sequence[Estimate], windows: Sequence[Estimate]) -> Iterator[str]:
    yield f"{card.name}:"
    for size, pairs in groupby(zip(clips, windows, strict=True), key=lambda pair: pair[0].batch_size):
        own_clips, own_windows = zip(*pairs, strict=True)
        yield f"At batch size {size}, {_at_one_size(card, own_clips, own_windows)}."
    if best := _fastest(windows):
        cost = f", so 1,000 hours cost at least {_about(best.min_cost)}" if best.min_cost else ""
        yield f"The ceiling on long recordings is {_about(best.max_rtfx)} hours of audio an hour{cost}."


def _at_one_size(card: Hardware, clips: Sequence[Estimate], windows: Sequence[Estimate]) -> str:
    clip, window = _fastest(clips), _fastest(windows)
    if not (clip and window):
        return "nothing fits in its memory"
    if windows[0].fits is False:
        return f"float does not fit in its memory, and {window.scheme} does"
    if max(clip.max_speedup, window.max_speedup) < _LEAST_SPEEDUP:
        return "no scheme can gain a tenth"
    if not card.cpu and window.max_saving_ms < _LOST_IN_OVERHEAD_MS:
        saving = f"{_about(clip.max_saving_ms)} ms for clips and {_about(window.max_saving_ms)} for windows"
        return f"no scheme is likely to pay: the best saves at most {saving}, which a runtime's overhead hides"

    def names(best: Estimate, own: Sequence[Estimate]) -> str:
        return " or ".join(each.scheme for each in own if _AS_GOOD * best.max_rtfx <= each.max_rtfx <= best.max_rtfx)

    for_windows, for_clips = names(window, windows), names(clip, clips)
    other = "" if for_clips == for_windows else f"{for_clips} "
    return (
        f"{for_windows} can pay, with at most ~{window.max_speedup:.1f}x float's speed on long recordings, "
        f"and {other}~{clip.max_speedup:.1f}x on short clips"
    )


def _between_cards(found: Explanation) -> Iterator[str]:
    bests = filter(
        None, (_fastest([each for each in found.full_windows if each.card == card.name]) for card in found.cards)
    )
    ranked = sorted(bests, key=lambda each: each.min_cost or -each.max_rtfx)
    if len(ranked) < 2:
        return
    first, second = ranked[:2]
    if first.min_cost and second.min_cost:
        ratio = second.min_cost / first.min_cost
        yield (
            f"At these prices the {first.card} has the lowest cost on long recordings, with {first.scheme} at batch "
            f"size {first.batch_size}. The {second.card} costs ~{ratio:.1f} times as much."
            if ratio >= _LEAST_SPEEDUP
            else f"At these prices the {first.card} and the {second.card} cost about the same on long recordings."
        )
    else:
        yield (
            f"On long recordings the {first.card} has the highest ceiling. It is the cheaper card if it rents for "
            f"less than ~{first.max_rtfx / second.max_rtfx:.1f} times the {second.card}. --price-per-hour gives costs."
        )
