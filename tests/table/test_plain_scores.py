import numpy as np
import pytest

from eld_jax import InputError, compare
from eld_jax.sources.options import ReadOptions
from eld_jax.table.plain import scores

VALUES = [-1234.5, 2.25, 0.0625]

SAME_AS_CLEAN = {
    "clean": "path,energy\na.png,-1234.5\nb.png,2.25\nc.png,0.0625\n",
    "semicolons": "path;energy\na,1.png;-1234,5\nb.png;2,25\nc.png;0,0625\n",
    "tabs": "path\tenergy\na 1.png\t-1234.5\nb.png\t2.25\nc.png\t6.25E-02",
    "aligned": "path    energy\na.png  -1234.5\nb.png     2.25\nc.png   0.0625\n",
    "mark and CRLF": "\ufeffenergy,path\r\n-1234.5,a\r\n2.25,b\r\n0.0625,c\r\n",
    "CR": "energy\r-1234.5\r2.25\r0.0625\r",
    "empty rows": "\n,\npath,energy\n\na,-1234.5\n,\n  \nb,2.25\nc,0.0625\n,,\n\n",
    "title": "Scores of run 7, 2026\n\npath,energy\na,-1234.5\nb,2.25\nc,0.0625\n",
    "title with a number": "Exported,2026\npath,energy\na,-1234.5\nb,2.25\nc,0.0625\n",
    "title that is a name": "Scores,\npath,energy\na,-1234.5\nb,2.25\nc,0.0625\n",
    "title, one column": "Scores\nEnergy\n-1234.5\n2.25\n0.0625\n",
    "separator hint": "sep=;\npath;energy\na;-1234.5\nb;2.25\nc;0.0625\n",
    "awkward paths": 'path,energy\n"a,b.png",-1234.5\n#1.png,2.25\n# c;d.png,0.0625\n',
    "line break in a cell": 'text,energy\n"a\nb",-1234.5\nb,2.25\nc,0.0625\n',
    "capitals": "Index, Path, ENERGY \n0, a, -1234.5\n1, b, 2.25\n2, c, 0.0625\n",
    "another name": "path,value\na,-1234.5\nb,2.25\nc,0.0625\n",
    "pandas series": "0\n-1234.5\n2.25\n0.0625\n",
    "pandas index": ",energy\n0,-1234.5\n1,2.25\n2,0.0625\n",
    "last column mostly empty": "energy,note\n-1234.5,\n2.25,\n0.0625,odd\n",
    "thousands": 'path,energy\na,"-1,234.5"\nb,2.25\nc,0.0625\n',
    "European thousands": "path;energy\na;\u22121.234,5\nb;2,25\nc;0,0625\n",
    "no header": "-1234.5\n2.25\n0.0625\n",
    "no header, paths": "a.png,-1234.5\nb.png,2.25\nc.png,0.0625\n",
    "no header, decimal commas": "-1234,5\n2,25\n0,0625\n",
    "one column, decimal commas": "energy\n-1234,5\n2,25\n0,0625\n",
    "one line": "-1234.5 2.25 0.0625\n",
    "savetxt header": "# energy\n-1.2345e+03\n2.25e+00\n# a remark\n6.25e-02\n",
    "savetxt columns": "# index energy\n0 -1234.5\n1 2.25\n2 0.0625\n",
    "joined files": "path,energy\na,-1234.5\npath,energy\nb,2.25\nc,0.0625\n",
    "total": "path,energy\na,-1234.5\nb,2.25\nc,0.0625\nTotal,-1232.1875\n",
}

REFUSED = {
    "a,b,path\n1,2,x\n3,4,y\n": r"several.*\(a, b\)",
    "energy,logp\n1,2\n": r"several.*\(energy, logp\)",
    "1.5 2.5\n3.5 4.5\n": "column 1, column 2",
    "index,path\n0,a\n1,b\n": "no column of scores",
    "path,energy\na,1\n\nb,nan\nc,2\n": "row 4: 'nan'",
    "path,energy\na,-inf\nb,1\n": "row 2: '-inf'",
    "path,energy\na,\nb,1\nc,2\n": "row 2: an empty cell",
    "path,energy\na,1\nb,failed\nc,2\n": "row 3: 'failed'",
    "path,value\na,failed\nb,1\nc,2\n": "row 2: 'failed'",
    'energy\n1\n""\n2\n': "row 3: an empty cell",
    "NaN\n1\n2\n": "row 1: 'NaN'",
    "1\n1e999\n": "row 2",
    "path,energy\n": "no rows",
    "": "no rows",
    "1,5\n2,25\n": "decimals or separate columns",
    'energy\n"1,234"\n"2,345"\n': "decimals or thousands",
    "a;energy\nx;1,5\ny;2.5\n": "another decimal mark",
    "path,energy\na,1,5\nb,2,25\n": "row 2: 3 cells",
    'energy,path\n1,"a\n2,b\n3,c\n': "row 2: a quote",
    "scorer,raw_score\nflow,1\nvlb,2\n": "mixes values of scorer",
}


def read_plain_scores(path, column=None, kind=None):
    return scores.read_plain_scores(path, ReadOptions(column), kind)


@pytest.fixture
def read(tmp_path):
    def read(text, *arguments, name="scores.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_plain_scores(tmp_path / name, *arguments)

    return read


@pytest.mark.parametrize("variant", SAME_AS_CLEAN)
@pytest.mark.parametrize("name", ["scores.CSV", "scores.txt"])
def test_as_the_clean_file(read, variant, name):
    assert read(SAME_AS_CLEAN[variant], name=name).energies.tolist() == VALUES


@pytest.mark.parametrize("text", REFUSED)
def test_refusals_name_the_file_and_cause(read, text):
    with pytest.raises(InputError, match=rf"scores\.csv.*{REFUSED[text]}"):
        read(text)


def test_a_fault_far_down_is_found(read):
    with pytest.raises(InputError, match="row 1002"):
        read("energy\n" + "1.5\n" * 1000 + "oops\n")


def test_encodings(read):
    assert read("path,energy\ncafé,1.5\n", encoding="cp1252").energies.tolist() == [1.5]
    with pytest.raises(InputError, match="UTF-8"):
        read("energy\n1.5\n", encoding="utf-16")


@pytest.mark.parametrize(
    ("column", "kind", "sign"),
    [
        ("logp", None, -1),
        ("LogP", "logp", -1),
        ("log_probability", None, -1),
        ("energy", "logp", 1),
        ("score", None, 1),
        ("score", "logp", -1),
    ],
)
def test_signs(read, column, kind, sign):
    assert read(f"{column}\n2\n", None, kind).energies.tolist() == [2 * sign]


def test_a_named_column(read):
    assert read("energy,Mine\n1,2\n3,4\n", "mine").energies.tolist() == [2, 4]
    assert read("1.5 2.5\n3.5 4.5\n", "2").energies.tolist() == [2.5, 4.5]
    with pytest.raises(InputError, match="no column 'c'; it has a, b"):
        read("a,b\n1,2\n", "c")


def test_the_official_csv_files(read):
    main = read("dataset,index,path,logp_db_dim\nx,0,a.png,11.5\nx,1,b.png,9\n")
    assert (main.energies.tolist(), main.unit) == ([-11.5, -9], "dB/dim")
    header = "image_id,dataset,split,scorer,raw_score,score_unit,path"
    other = read(f"{header}\n0,x,val,flow,3.5,bits_per_dim,a.png\n")
    assert (other.energies.tolist(), other.unit) == ([3.5], "bits_per_dim")


@pytest.mark.parametrize("kind", [None, "logp"])
def test_an_official_saved_reference_is_not_negated_again(tmp_path, kind):
    path = tmp_path / "reference.npz"
    np.savez_compressed(path, sorted_reference=[-2.0, 1.0], score_kind="logp", format_version=1)
    assert read_plain_scores(path, None, kind).energies.tolist() == [-2, 1]


@pytest.mark.parametrize("shape", [(3,), (3, 1), (3, 1, 1, 1)])
def test_numpy_vectors(tmp_path, shape):
    np.save(tmp_path / "a.npy", np.reshape(VALUES, shape))
    np.savez(tmp_path / "b.npz", np.reshape(VALUES, shape))
    np.savez(tmp_path / "c.npz", logp=-np.reshape(VALUES, shape), index=np.arange(3))
    for path in tmp_path.iterdir():
        assert read_plain_scores(path).energies.tolist() == VALUES


@pytest.mark.parametrize(
    ("values", "message"),
    [([1, np.nan], "row 2"), ([], "no rows"), (np.ones((3, 2)), r"\[3, 2\]"), (["a"], "not real")],
)
def test_bad_numpy_files(tmp_path, values, message):
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(InputError, match=rf"a\.npy.*{message}"):
        read_plain_scores(tmp_path / "a.npy")


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_pickles_are_never_loaded(tmp_path):
    objects = np.array([Planted(tmp_path / "ran")])
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "b.npz", energy=objects)
    np.savez(tmp_path / "c.npz", energy=VALUES, paths=objects)
    np.savez(tmp_path / "d.npz", energy=objects, other=VALUES)
    for name in ("a.npy", "b.npz", "d.npz"):
        with pytest.raises(InputError, match="pickled"):
            read_plain_scores(tmp_path / name)
    assert read_plain_scores(tmp_path / "c.npz").energies.tolist() == VALUES
    assert not (tmp_path / "ran").exists()


LOGP = ["log_probs", "logProb", "Log Likelihood", "loglik", "log p(x)", "lnp", "test_logpx"]
LOGP += ["log-density", "LOG_PDF", "mean_log_prob", "lprobs", "log10_p", "logps", "lnL", "loglh"]
ENERGY = ["NLL", "neg_log_prob", "-log p", "negative log likelihood", "val_bpd", "Energy (nats)"]


@pytest.mark.parametrize("name", LOGP + ENERGY)
def test_a_name_in_any_spelling_decides_the_sign(read, tmp_path, name):
    expected = [-2.5, -3.5] if name in LOGP else [2.5, 3.5]
    assert read(f"label,width,{name}\n0,64,2.5\n1,64,3.5\n").energies.tolist() == expected
    np.savez(tmp_path / "a.npz", **{name: [2.5, 3.5], "labels": [0, 1]})
    assert read_plain_scores(tmp_path / "a.npz").energies.tolist() == expected


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("a.csv", "ll"),
        ("a.csv", "likelihood"),
        ("a.csv", "ELBO"),
        ("a.csv", "-energy"),
        ("a.csv", "logp_neg"),
        ("a.csv", "p(x)"),
        ("a.csv", "-1*logp"),
        ("a.csv", "negative_nll"),
        ("log_probs.txt", ""),
    ],
)
def test_a_name_that_leaves_the_sign_open_needs_the_option(read, name, header):
    with pytest.raises(InputError, match="--score-kind logp"):
        read(f"{header}\n2.5\n3.5\n", name=name)
    assert read(f"{header}\n2.5\n3.5\n", None, "logp", name=name).energies.tolist() == [-2.5, -3.5]


def test_each_side_can_have_its_own_sign(tmp_path, rng):
    np.save(tmp_path / "logp.npy", -(values := rng.normal(size=50)))
    kinds = {"score_kind": "logp", "reference_score_kind": "energy"}
    assert compare(tmp_path / "logp.npy", reference=values, **kinds)[0].eld == 0


@pytest.mark.parametrize(
    "name", ["labels", "class_id", "Target", "mean", "sample_ids", "Unnamed: 0", ""]
)
def test_labels_ids_and_means_are_never_scores(read, tmp_path, name):
    with pytest.raises(InputError, match="no column of scores"):
        read(f"{name},path\n1,a\n2,b\n")
    np.savez(tmp_path / "a.npz", np.ones((2, 5)), **{name or "arr_1": [1, 2]})
    with pytest.raises(InputError, match=r"scores|neither"):
        read_plain_scores(tmp_path / "a.npz")


def test_a_row_is_a_summary_only_at_the_end(read):
    assert read("name,energy\nmax,1\nb,2\nc,3\nmean,2\nmax,3\n").energies.tolist() == [1, 2, 3]


def test_several_datasets_are_not_taken_as_one(read):
    with pytest.raises(InputError, match="--by dataset"):
        read("dataset,energy\nreal,1\nfake,2\n")
