"""Beam search, against a plain search that keeps no cache, and against CTranslate2."""

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, babble, decoded, demo_audio, make_whisper, slow

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.decoding import Options, Rules, Thinning, Window, log_mel
from whisperq.decoding.beam import best_continuations
from whisperq.runtimes.transformers.engine import load_pretrained

AUDIOS = [babble(seed, 1 + seed / 2) for seed in range(3)]
MOST = 14  # tokens


@pytest.fixture(scope="module")
def hesitant(tmp_path_factory):
    """A random model that ends its texts at many lengths."""
    folder = make_whisper(tmp_path_factory.mktemp("hesitant"), tie_word_embeddings=False)
    model = load_pretrained(open_checkpoint(folder), torch.float32)
    with torch.no_grad():
        model.proj_out.weight[256] = 1.2 * model.proj_out.weight[[372, 1024, 1194]].mean(0)  # its favourites
    generation = (folder / "generation_config.json").read_text()
    model.save_pretrained(folder)
    (folder / "generation_config.json").write_text(generation)
    return folder


@torch.no_grad()
def plain_search(checkpoint, model, audio, size, timestamps):
    """(tokens, their log probabilities). Every text is fed whole, and every continuation is sorted."""
    options, window = Options(timestamps, MOST), Window(audio, "en")
    rules, end = Rules(checkpoint.vocabulary, 48, options, window), checkpoint.vocabulary.end
    hidden = model.get_encoder()(torch.from_numpy(log_mel(audio, 80))[None]).last_hidden_state
    beams, ended = [([], [])], []
    while beams and len(ended) < size:
        fed = torch.tensor([rules.prefix(window, "en") + tokens for tokens, _ in beams])
        logits = model(encoder_outputs=(hidden.expand(len(fed), -1, -1),), decoder_input_ids=fed).logits[:, -1]
        for own, (tokens, _) in zip(logits.numpy(), beams, strict=True):
            rules.mask(own, tokens)
        logprobs = logits.log_softmax(1)
        totals = logprobs + torch.tensor([[sum(scores)] for _, scores in beams])
        parents, beams = beams, []
        for rank, place in enumerate(totals.flatten().topk(2 * size).indices.tolist()):
            row, token = divmod(place, logits.shape[1])
            beam = parents[row][0] + [token] * (token != end), [*parents[row][1], float(logprobs[row, token])]
            if token == end or len(beam[0]) == MOST:
                ended += [beam] * (rank < size)
            elif len(beams) < size:
                beams.append(beam)
    tokens, scores = max(ended, key=lambda beam: sum(beam[1]) / len(beam[0]))
    return tuple(tokens), scores[: len(tokens)]


@pytest.mark.parametrize(("size", "timestamps"), [(5, False), slow(3, True)])
def test_a_batch_in_every_runtime_finds_what_a_plain_search_does(hesitant, load_in, size, timestamps):
    checkpoint, options = open_checkpoint(hesitant), {"timestamps": timestamps, "max_tokens": MOST, "scores": True}
    reference = load_pretrained(checkpoint, torch.float32)
    tokens, logprobs = zip(*(plain_search(checkpoint, reference, a, size, timestamps) for a in AUDIOS), strict=True)
    assert tokens != tuple(result.tokens for result in decoded(whisperq.load(hesitant), AUDIOS, **options))
    assert timestamps or len(set(map(len, tokens))) > 1  # so that windows leave the batch
    for runtime in ("onnx", "stock", "torch"):
        found = decoded(load_in(hesitant, runtime, beam_size=size), AUDIOS, **options)
        assert tuple(result.tokens for result in found) == tokens, runtime
        for result, expected in zip(found, logprobs, strict=True):
            np.testing.assert_allclose(result.logprobs, expected, atol=5e-3, err_msg=runtime)


@pytest.mark.parametrize("runtime", ["onnx", "stock", "torch"])
def test_thinned_windows_of_unlike_lengths_are_searched_as_they_are_alone(hesitant, load_in, runtime):
    model = load_in(hesitant, runtime, beam_size=4, fold=16, merge=50)
    alone = [decoded(model, [audio], None, max_tokens=MOST)[0] for audio in AUDIOS]
    assert decoded(model, AUDIOS, None, max_tokens=MOST) == alone


def test_the_first_releases_graphs_search_too(load_in):
    """They take a window's beams one at a time."""
    searched, layout = (
        load_in(ROOT / "tests/release/stored/onnx", "stock", beam_size=2),
        Thinning(16).lay_out(16_000, 1),
    )
    steps, mels = searched.engine.steps, searched.checkpoint.shape.mels
    encoded = [steps.encode(log_mel(babble(seed), mels, layout.mel_frames), layout) for seed in (0, 1)]
    shared, apart = steps.start(list(encoded)), steps.start([window for window in encoded for _ in range(2)])
    shared.step(np.array([[40, 41]] * 2))
    apart.step(np.array([[40, 41]] * 4))
    shared.fork(2)
    for tokens in np.arange(50, 58).reshape(2, 4, 1):
        np.testing.assert_allclose(shared.step(tokens), apart.step(tokens), atol=1e-3)
    assert decoded(searched, AUDIOS, max_tokens=4) == [decoded(searched, [audio], max_tokens=4)[0] for audio in AUDIOS]
    with pytest.raises(whisperq.InputError, match=r"earlier release.* Export the checkpoint again"):
        searched.transcribe(AUDIOS[0], word_timestamps=True)


@pytest.mark.slow
def test_the_real_model_finds_ctranslate2s_text():
    speech = demo_audio(1)[0][:48_000]
    noisy = [speech + np.random.default_rng(0).normal(0, 0.12, len(speech)).astype("f")]
    greedy, ours, theirs = (
        decoded(whisperq.load(TINY, runtime, beam_size=size), noisy)[0].tokens
        for runtime, size in (("onnx", 1), ("onnx", 5), ("ctranslate2", 5))
    )
    assert greedy != ours == theirs


def test_transformers_own_search_agrees_where_no_text_ends_early(small_model):
    """Among texts of unlike lengths it may choose another, since it counts the end token in a length."""
    greedy, ours, theirs = (
        [result.tokens for result in decoded(whisperq.load(small_model, runtime, beam_size=size), AUDIOS, max_tokens=8)]
        for runtime, size in (("onnx", 1), ("onnx", 5), ("transformers", 5))
    )
    assert greedy != ours == theirs


@pytest.mark.parametrize("allowed", [1, 3, 700, 1801])
def test_the_best_continuations_are_those_of_a_full_sort(allowed):
    rng = np.random.default_rng(allowed)
    logits, scores = 3 * rng.standard_normal((4, 1801), "f"), {3: -1.0, 0: -2.5, 1: -0.5}
    logits[:, :-allowed] = -np.inf
    totals = torch.tensor(logits).log_softmax(1).tolist()
    every = [(row, token, score + own) for row, score in scores.items() for token, own in enumerate(totals[row])]
    expected = [each for each in sorted(every, key=lambda each: -each[2])[:10] if each[2] > -np.inf]
    np.testing.assert_allclose(best_continuations(logits, scores, 10), expected, atol=1e-5)


def test_a_search_that_runs_out_of_time_gives_its_best_so_far(small_model):
    [result] = decoded(whisperq.load(small_model, beam_size=5), AUDIOS[:1], deadline=0)
    assert (len(result.tokens), result.stop_reason) == (1, "timeout")


@pytest.mark.parametrize("size", [0, -1, 65, 2.5, True, "5"])
def test_a_bad_size_is_refused(small_model, size):
    with pytest.raises(whisperq.InputError, match="--beam-size must be a whole number from 1 to 64"):
        whisperq.load(small_model, beam_size=size)


@pytest.mark.parametrize("runtime", ["onnx", "transformers"])
def test_a_draft_is_refused_with_beams_and_not_with_one(small_model, runtime):
    with pytest.raises(whisperq.InputError, match="Drop --draft or --beam-size"):
        whisperq.load(small_model, runtime, beam_size=2, draft=small_model)
    assert (
        whisperq.load(small_model, runtime, beam_size=1, draft=small_model).transcribe(AUDIOS[0], max_tokens=3).drafting
    )
