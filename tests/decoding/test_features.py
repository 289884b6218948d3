import numpy as np
import pytest
import transformers
from helpers import babble

from whisperq.decoding.features import log_mel
from whisperq.decoding.folding import lay_out


@pytest.mark.parametrize("mels", [80, 128])
@pytest.mark.parametrize("samples", [1, 199, 16_000, 479_700, 479_900, 480_000])
def test_features_equal_transformers(mels, samples):
    audio = babble(0, 30)[:samples]
    expected = transformers.WhisperFeatureExtractor(feature_size=mels)(audio, sampling_rate=16_000).input_features[0]
    np.testing.assert_allclose(log_mel(audio, mels), expected, atol=2e-4)
    frames = lay_out(samples, None).mel_frames
    np.testing.assert_array_equal(log_mel(audio, mels, frames), log_mel(audio, mels)[:, :frames])
