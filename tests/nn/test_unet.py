import jax
import numpy as np
import pytest
from flax import nnx

from eld_jax.measures.scorers.published.torch_checkpoint import unet_from_state_dict
from eld_jax.models.dual_score_matching import DualScoreModel
from eld_jax.nn.layers import FLOAT32
from eld_jax.nn.unet import UNet


@pytest.mark.parametrize(("channels", "count"), [(1, 8_647_552), (3, 8_649_856)])
def test_published_parameter_count(channels, count):
    network = nnx.eval_shape(lambda: UNet(channels, width=64, rngs=nnx.Rngs(0)))
    assert sum(leaf.size for leaf in jax.tree.leaves(nnx.state(network, nnx.Param))) == count


def test_matches_the_authors_code(shared):
    golden = np.load(shared / "published/golden.npz")
    model = DualScoreModel(unet_from_state_dict(golden))

    @jax.jit
    def outputs(model, y, t):
        energy, pull_back = jax.vjp(model.noisy_energy, y, t)
        return energy, *pull_back(np.ones(len(t), np.float32))

    ours = dict(
        zip(["energy", "grad_y", "grad_t"], outputs(model, golden["y"], golden["t"]), strict=True)
    )
    clean = jax.jit(lambda function, x: function(x))
    ours["clean_energy"] = clean(model.energy_function(FLOAT32), golden["images"] / 255)
    for name, values in ours.items():
        assert np.linalg.norm(values - golden[name]) < 1e-3 * np.linalg.norm(golden[name]), name
