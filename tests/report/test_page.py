import base64
import io
import itertools
import json
import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import eld_jax
from tests.helpers import encode, photos, textures, write_folder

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
    np.save(tmp_path / "a.npy", textures(200))
    output = ["-o", tmp_path / "m.csv"] if job == "select" else []
    page = tmp_path / "r.html"
    result = eld(
        job, tmp_path / "a.npy", "-n", 100, *output, "--scorer", scorer_folder, "--report", page
    )
    assert result.out.splitlines()[-1].strip() in unescape(page.read_text())
    assert page.read_text().partition("What was left out")[0].count("<figure") == 24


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


def test_every_set_lies_in_the_zone_of_its_regime(rng):
    reference = rng.normal(size=4000)
    shapes = itertools.product([-3, -0.6, -0.2, 0, 0.2, 0.6, 3], [0.4, 0.8, 1.2, 2])
    sets = {f"{shape}": rng.normal(*shape, 4000) for shape in shapes}
    rows = eld_jax.compare(sets, reference=reference)
    assert len({row.regime for row in rows}) == 4
    for given, options in ((sets, {"reference": reference}), (rows, {})):
        eld_jax.plot_atlas(axes := Figure().subplots(), given, **options)
        discs = [each for each in axes.texts if each.get_text().isdigit()]
        zones = [[z.get_gid() for z in axes.patches if z.get_bbox().contains(*d.xy)] for d in discs]
        assert zones == [[row.regime] for row in rows]


def test_it_leads_with_the_verdict_and_shows_real_images_beside_the_set(scorer, tmp_path):
    real, own = photos(100, 64, seed=1), photos(100, 64, seed=2) // 2
    rows = eld_jax.compare({"dark": own}, reference=real, scorer=scorer)
    eld_jax.write_report(rows, tmp_path / "report.html")
    page = unescape((tmp_path / "report.html").read_text())
    assert re.search(r"</h1>\s*<div[^>]*><strong>1\. dark: " + rows[0].regime, page)
    assert "The images are darker than real ones." in page

    view = rows[0].worst_view
    shown = re.findall(r'<figure[^>]*><img alt="(\d+)%" src="data:image/png;base64,([^"]*)', page)
    assert len(shown) == 12
    orders = [np.argsort(scorer.views_fn(each / 255)[view]) for each in (real, own)]
    for percentile, data in shown:
        pair = np.asarray(Image.open(io.BytesIO(base64.b64decode(data)))).reshape(2, 64, 64, 3)
        for image, images, order in zip(pair, (real, own), orders, strict=True):
            (rank,) = np.flatnonzero((images[order] == image).all(axis=(1, 2, 3)))
            assert abs(rank + 1 - int(percentile)) <= 3


@pytest.mark.parametrize("job", ["compare", "mix"])
def test_it_carries_every_notice_without_its_folders(eld, job, scorer_folder, tmp_path):
    folder = write_folder(tmp_path / "my data" / "set", textures(120, 8))
    (folder / "cut.png").write_bytes(encode(textures(1)[0])[:60])
    page = tmp_path / "report.html"
    done = eld(job, folder, "--scorer", scorer_folder, "--precision", "float16", "--report", page)
    *notices, _ = (
        done.err.replace(f"{folder.parent}/", "")
        .replace(f"{scorer_folder.parent}/", "")
        .splitlines()
    )
    assert len(notices) == 3
    assert [
        each for each in notices if each.removeprefix("notice: ") not in unescape(page.read_text())
    ] == []
    assert "my data" not in page.read_text()
