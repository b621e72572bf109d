"""How much white noise is picked, when it is a quarter of the pool and has real energies.

python -m experiments.curation.noise
"""

import numpy as np

import eld_jax
from experiments.common import Study, command, generated, stored_pixels, table
from experiments.does_it_help import matched_noise

_SIDE = 64
_GENERATORS = "spectrum", "fractal", "dead-leaves-mixed", "dead-leaves-textures", "stylegan"
_LUMA = np.array([[0.299], [0.587], [0.114]])


def main(study: Study) -> None:
    scorer, rng = eld_jax.load_scorer(), np.random.default_rng(study.seed)
    assert scorer.reference is not None

    def read(pattern: str) -> np.ndarray:
        paths = sorted(study.data.glob(pattern))
        return np.concatenate([stored_pixels(p, _SIDE, study.root / "pixels")[0] for p in paths])

    drawn = (generated(study, name, study.by_scale(8, 400, 400)) for name in _GENERATORS)
    rests = {"Photographs": read("real/train-rgb64.parquet"), "Renders": read("generated/*")}
    rests["Procedural images"] = np.concatenate([*map(np.load, drawn)])
    noise = matched_noise(
        scorer, scorer.reference, len(rests["Photographs"]) // 3, _SIDE, study.seed
    )
    casts = rng.normal(-10, 30, (len(noise), 1, 1, 1)) + rng.normal(0, 12, (len(noise), 1, 1, 3))
    kinds = {"Colour": noise, "Gray": (noise @ _LUMA).repeat(3, axis=3), "Tinted": noise + casts}

    def shares(rest: np.ndarray, junk: np.ndarray, method: str) -> str:
        pools = {"rest": rest, "noise": junk.round().clip(0, 255).astype(np.uint8)}
        found = (
            eld_jax.select_images(pools, n, method=method, seed=study.seed).per_source["noise"] / n  # type: ignore[arg-type]
            for n in (len(rest) // 10, len(rest) // 2)
        )
        return f"{max(found):.1%}"

    rows = (
        [name, method, *(shares(rest, junk, method) for junk in kinds.values())]
        for name, rest in rests.items()
        for method in ("coverage", "quantile")
    )
    study.publish("noise", table(["Most noise among the picks", "Method", *kinds], rows))


if __name__ == "__main__":
    command(main)
