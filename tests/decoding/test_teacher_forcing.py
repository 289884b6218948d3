import numpy as np
import pytest

from whisperq.decoding.teacher_forcing import compare_distributions


def test_divergence_by_hand():
    found = compare_distributions(np.log([[0.6, 0.4], [0.9, 0.1]]), np.log([[0.3, 0.7], [0.9, 0.1]]))
    assert found.nats == pytest.approx(0.6 * np.log(2) + 0.4 * np.log(4 / 7))
    assert (found.tokens, found.agreement) == (2, 50)
