import numpy as np

from experiments.accelerator.__main__ import compared, survived
from experiments.accelerator.checks import Check

TRUTH = np.array([1e-3, 2e-3])


def test_a_difference_a_nan_and_an_error_each_fail_and_get_a_row(capsys):
    def outcome(compute):
        return survived("it", lambda: compared("it", Check(compute, 0.01, "dB", True), TRUTH))

    assert outcome(lambda _: TRUTH + 1e-6)
    assert not outcome(lambda _: TRUTH[::-1])
    assert not outcome(lambda _: TRUTH * np.nan)
    assert not outcome(lambda _: 1 / 0)
    results = [row.split(" | ")[2] for row in capsys.readouterr().out.splitlines()]
    assert results == ["Agrees", "**Differs**", "**Differs**", "**ZeroDivisionError**"]
