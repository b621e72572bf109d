import json
import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest
from matplotlib.figure import Figure

import eld_jax
from tests.helpers import encode, textures

NAMES = ["<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "$\\bad{x}$ [bold]"]
# It looks into the report from a frame, as the report's own policy lets no script run.
INSPECTOR = """<iframe src="report.html" width=%d onload="
const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
document.body.textContent = JSON.stringify({
  scripts: all('script, [onerror]').length,
  broken: all('img').filter(image => !image.naturalWidth).length,
  thumbnails: all('.gallery figure').map(figure => figure.title),
  figures: all('.row img').length,
  headings: all('h3').map(heading => heading.textContent),
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth})"></iframe>"""


@pytest.fixture(scope="module")
def report(scorer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    for name, image in zip(NAMES, textures(3), strict=True):
        (path := folder / "set" / f"{name}.png").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(image))
    sets = dict(zip(NAMES, [folder / "set", textures(30), textures(30) // 8 + 9], strict=True))
    eld_jax.write_report(eld_jax.compare(sets, scorer=scorer), folder / "report.html")
    return folder / "report.html"


def test_it_is_self_contained_and_names_no_path(report, scorer):
    page = report.read_text()
    assert all(
        link.startswith("data:image/png") for link in re.findall(r'(?:src|href)="([^"]*)', page)
    )
    assert "<script" not in page
    assert scorer.fingerprint in page
    assert str(report.parent) not in page


@pytest.mark.parametrize("width", [360, 1200])
def test_a_browser_shows_every_image_and_names_as_text(report, width, tmp_path):
    browser = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if browser is None:
        pytest.skip("needs Chromium")
    (inspector := report.with_name("inspector.html")).write_text(INSPECTOR % width)
    flags = [
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
    ]
    flags += ["disable-component-update", "disable-sync", "host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["allow-file-access-from-files", f"user-data-dir={tmp_path}", "dump-dom"]
    flags += ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *(f"--{flag}" for flag in flags), inspector.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert (seen["scripts"], seen["broken"], seen["overflow"], seen["figures"]) == (0, 0, 0, 9)
    assert seen["headings"] == [f"{number}. {name}" for number, name in enumerate(NAMES, start=1)]
    assert sorted(seen["thumbnails"][:3]) == sorted(f"{name}.png" for name in NAMES)
    assert len(seen["thumbnails"]) == 3 + 2 * 12


@pytest.mark.parametrize("job", ["select", "mix"])
def test_selections_and_mixtures_have_reports(eld, job, scorer_folder, tmp_path):
    np.save(tmp_path / "a.npy", textures(30))
    output = ["-o", tmp_path / "m.csv"] if job == "select" else []
    page = tmp_path / "r.html"
    result = eld(
        job, tmp_path / "a.npy", "-n", 20, *output, "--scorer", scorer_folder, "--report", page
    )
    assert result.out.splitlines()[-1] in unescape(page.read_text())
    assert page.read_text().count("<figure") == 24


def test_the_shaded_area_is_peld_and_the_atlas_places_a_set(rng):
    reference, energies = rng.normal(0, 2, 4000), rng.normal(1, 1, 4000)
    cdf, atlas = Figure().subplots(2)
    eld_jax.plot_cdf(cdf, energies, reference=reference)
    across, up = cdf.lines[1].get_data()
    expected = float(eld_jax.peld(energies, reference=reference))
    assert np.abs(up - across).mean() / 100 == pytest.approx(expected, abs=1e-3)
    eld_jax.plot_atlas(atlas, {NAMES[2]: energies}, reference=reference)
    np.testing.assert_allclose(atlas.texts[-1].xy, [0.5, 0.5], atol=0.04)
    atlas.figure.draw_without_rendering()  # As mathematics, that name would not parse.
