"""Each experiment runs at its quick scale, and the parts that have a known answer give it."""

import importlib

import numpy as np
import pytest
from scipy import stats

from experiments import published_tables
from experiments.common import Study


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return Study("quick", 0, tmp_path_factory.mktemp("experiments"), None)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("published_tables", "| DINO | peld | -0.87 "),
        ("equal_fid", "| Two levels |"),
        ("atlas", "| too-noisy |"),
        ("fast_agreement", "| Tuned through `fast` |"),
        ("stability", "| 50 |"),
        ("confounds", "| Untouched | +0.00 "),
        ("selection_methods", "| fid |"),
        ("scorer_table", "| dct-gmm |"),
    ],
)
@pytest.mark.usefixtures("quick_finish")
def test_it_writes_its_table(name, expected, study):
    importlib.import_module(f"experiments.{name}").main(study)
    assert expected in (study.root / f"{name}.md").read_text()


def test_table_2_to_three_decimals():
    def errors(metrics, without=""):
        return [round(published_tables.leave_one_out_errors(m, without).mean(), 3) for m in metrics]

    assert errors(published_tables.METRICS) == [0.822, 0.908, 1.672, 4.527]
    assert errors(["peld", "fid"], "noise-like") == [0.992, 1.657]


def test_one_family_gives_spearmans_own_correlation():
    family = published_tables.LEARNING_TO_SEE["dead leaves"]
    x, y = np.transpose([(each.peld, each.linear) for each in family.values()])
    exact = stats.permutation_test(
        (x,), lambda x: stats.spearmanr(x, y)[0], permutation_type="pairings"
    )
    found = published_tables.within_families({"": family}, "peld", "linear")
    assert found == pytest.approx((exact.statistic, exact.pvalue))


def test_a_finished_step_is_not_repeated_unless_its_settings_change(study):
    calls = iter(range(9))
    assert [study.remember("step", lambda: next(calls), each) for each in "aab"] == [0, 0, 1]
