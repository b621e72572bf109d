import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.special import log_softmax, softmax

from experiments import does_it_help, pretrain, shape_noise
from experiments.common import Study
from experiments.pretraining import loop, objectives
from experiments.pretraining.recipes import RECIPES, Schedule
from experiments.pretraining.views import View
from experiments.verdict import fooling


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return Study("quick", 0, tmp_path_factory.mktemp("experiments"), None)


@pytest.mark.parametrize(
    ("experiment", "expected"),
    [
        (pretrain, "| dino | real |"),
        (shape_noise, "| Tuned |"),
        (fooling, "| Tuned on all views |"),
        (does_it_help, "| top-likelihood |"),
    ],
)
@pytest.mark.usefixtures("quick_finish")
def test_it_writes_its_table(experiment, expected, study):
    experiment.main(study)
    assert expected in (study.root / f"{experiment.__name__.rpartition('.')[2]}.md").read_text()


def test_the_losses_against_their_definitions(rng):
    a, b = (z / np.linalg.norm(z, axis=1, keepdims=True) for z in rng.normal(size=(2, 9, 4)))
    uniformity = np.mean([np.log(np.exp(-2 * pdist(z) ** 2).mean()) for z in (a, b)])
    expected = ((a - b) ** 2).sum(1).mean() + uniformity
    assert float(jax.jit(objectives.alignment_and_uniformity)(a, b)) == pytest.approx(
        expected, abs=1e-5
    )

    student, teacher = rng.normal(0, 0.1, (4, 5, 6)), rng.normal(0, 0.1, (2, 5, 6))
    pairs = [(t, s) for t in range(2) for s in range(4) if s != t]
    each = [
        -(softmax(teacher[t] / 0.04, 1) * log_softmax(student[s] / 0.1, 1)).sum(1) for t, s in pairs
    ]
    assert float(jax.jit(objectives.dino_loss)(student, teacher)) == pytest.approx(
        np.mean(each), abs=1e-4
    )


def test_a_view_of_the_whole_area_keeps_a_ramp_and_gray_has_no_colour():
    ramp = np.float32(
        np.linspace(0, 1, 16)[None, :, None, None] * np.ones((40, 16, 16, 3)) * [1, 0.5, 0]
    )
    views = np.asarray(jax.jit(View(16, (1, 1), gray=0.5).__call__)(jax.random.key(0), ramp))
    is_gray = np.ptp(views, axis=3).max(axis=(1, 2)) < 0.01
    assert 10 < is_gray.sum() < 30
    np.testing.assert_allclose(views[~is_gray], ramp[~is_gray], atol=0.15)


def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, monkeypatch, rng):
    def objective(weights, memory, batch, key, progress):
        return jnp.sum((weights - batch[0].mean() - jax.random.normal(key)) ** 2), memory

    def run(folder):
        data = [np.arange(8, dtype=np.float32)]
        return loop.optimise(
            objective, jnp.zeros(2), None, data, Schedule(3, 4, "sgd", 0.1), 0, folder
        ).model

    unbroken, step, taken = run(tmp_path / "a"), loop._step, []

    def stopping(*arguments):
        taken.append(arguments[-1])
        if len(taken) == 4:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "_step", stopping)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "b")
    np.testing.assert_array_equal(run(tmp_path / "b"), unbroken)
    assert taken == [0, 1, 2, 3, 2, 3, 4, 5]


@pytest.mark.parametrize(("method", "features"), [("dino", 4 * 384), ("align-uniform", 192 * 64)])
def test_the_papers_networks_take_their_views(method, features):
    class NoDraws:
        def normal(self, mean=0, deviation=1, size=()):
            return np.zeros(size, np.float32)

    recipe = RECIPES["full"][method]
    model = recipe.network.build(NoDraws())
    for view in {*recipe.views, recipe.tuning_view}:
        images = jax.ShapeDtypeStruct((2, recipe.side, recipe.side, 3), "f4")
        encoded = jax.eval_shape(lambda m, x, v=view: m(v(jax.random.key(0), x)), model, images)
        assert (encoded.features.shape, encoded.output.shape) == (
            (2, features),
            (2, recipe.network.output),
        )
