import json
import os
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from eld_jax import InputError, PeldMetric, compare
from tests.helpers import finish, joining, photos, random_scorer, run_python, start_python

REAL, IMAGES = photos(60, 64, seed=1), photos(36, 64, seed=2)
IMAGES[5], IMAGES[6] = IMAGES[30], 0

ON_A_HOST = """
import json, sys, jax, numpy, eld_jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from eld_jax.pipeline import hosts
from tests.analysis.test_metric import IMAGES, REAL

hosts.join(sys.argv[3], 2, index := int(sys.argv[7]))
metric = eld_jax.PeldMetric(sys.argv[1], reference=REAL)
def spread(images, *axes):
    sharding = NamedSharding(Mesh(jax.devices(), "d"), PartitionSpec(*axes))
    return jax.make_array_from_callback(images.shape, sharding, images.__getitem__)
metric.update(spread(IMAGES[:20], "d"))
metric.update(spread(IMAGES[20:26]))
metric.update(IMAGES[26 : 36 if index else 26])
result = metric.compute()
print(json.dumps([result.n, result.duplicates, result.mismatch, metric.compute(all_hosts=False).n]))
"""


@pytest.fixture(scope="module")
def expected(scorer):
    return compare({"the batches": IMAGES}, scorer=scorer, reference=REAL)[0]


@pytest.fixture
def metric(scorer):
    return PeldMetric(scorer, reference=REAL)


def test_batches_from_anywhere_give_what_compare_gives(metric, expected):
    metric.update(jnp.asarray(IMAGES[20:]) / 255)
    metric.update(images=IMAGES[:7].transpose(0, 3, 1, 2))
    metric.update(list(IMAGES[7:20]))
    assert metric.compute() == expected
    assert (expected.duplicates, expected.blanks, len(expected.views)) == (1, 1, 9)
    metric.reset()
    with pytest.raises(InputError, match="no images"):
        metric.compute()


def test_it_works_in_a_multimetric_under_jit(scorer, expected):
    metrics = nnx.MultiMetric(
        loss=nnx.metrics.Average("loss"),
        peld=PeldMetric(
            scorer,
            argname="samples",
            reference=REAL,
            value_range=(-1, 1),
            reference_value_range=(0, 255),
        ),
    )

    @nnx.jit
    def step(metrics, batch, mask):
        metrics.update(samples=batch / 127.5 - 1, loss=jnp.ones(len(batch)), mask=mask)

    for rows in np.arange(40).reshape(4, 10):
        step(metrics, IMAGES[rows % 36], rows < 36)
    assert metrics.compute() == {"loss": 1, "peld": expected}


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_it_does_not_wait_for_itself_on_one_core(scorer_folder, expected):
    program = """
import os, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax, eld_jax
from tests.analysis.test_metric import IMAGES, REAL
metric = eld_jax.PeldMetric(sys.argv[1], reference=REAL)
jax.lax.map(lambda batch: metric.update(batch / 255), IMAGES.reshape(4, 9, 64, 64, 3))
print(metric.compute().mismatch)
"""
    assert float(run_python("-c", program, scorer_folder)) == pytest.approx(expected.mismatch)


def test_a_fault_under_jit_is_raised_by_compute(metric):
    jax.jit(metric.update)(IMAGES / 127.5 - 1)
    with pytest.raises(InputError, match="value-range"):
        metric.compute()


def test_metrics_merge_and_pickle(metric, scorer, expected):
    other = PeldMetric(scorer, reference=REAL)
    metric.update(IMAGES[:10])
    other.update(IMAGES[10:])
    assert metric.merge(pickle.loads(pickle.dumps(other))).compute() == expected
    assert other.compute().n == 26
    with pytest.raises(InputError, match="trim"):
        metric.merge(PeldMetric(scorer, reference=REAL, trim=True))
    with pytest.raises(InputError, match="different scorers"):
        metric.merge(PeldMetric(random_scorer(seed=1), reference=REAL))


def test_hosts_count_each_image_once(scorer_folder, expected):
    running = [start_python("-c", ON_A_HOST, scorer_folder, *flags) for flags in joining(2)]
    results = [json.loads(finish(each).splitlines()[-1]) for each in running]
    assert results == [[36, 1, pytest.approx(expected.mismatch), own] for own in (16, 20)]
