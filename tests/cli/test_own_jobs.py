"""Jobs of the user's own: the examples, `check`, entry points, and what is run unasked."""

import shutil

import numpy as np
import pytest

import trainshed as ts
from support import recorded
from support.commands import ROOT, result, trainshed
from trainshed.api import catalog
from trainshed.api.tools.check import hidden_state
from trainshed.kernels import library

OWN, KERAS = (ROOT / f"examples/{name}_job.py" for name in ("own", "keras"))
HIDDEN = {
    "batch": (
        "ts.Epochs(self.epoch_size(), self.options).examples(step, shard)",
        "np.random.randint(0, self.epoch_size(), 32)",
    ),
    "first values": ("ts.Param(shape, glorot)", "ts.Param(shape, lambda _, s: np.random.rand(*s))"),
    "loss": ('dropout(hidden, 0.2, key, "hidden")', "tf.nn.dropout(hidden, 0.2, seed=1)"),
    "trace": ('dropout(hidden, 0.2, key, "hidden")', "(hidden * np.random.rand())"),
}


def edited(folder, old, new):
    assert old in OWN.read_text()
    (path := folder / "job.py").write_text(OWN.read_text().replace(old, new))
    return path


def test_the_examples_are_short():
    assert max(len(path.read_text().splitlines()) for path in (OWN, KERAS)) < 80


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param([KERAS, "--shards=2"], marks=pytest.mark.thorough),
        pytest.param([OWN, "--spread"], marks=pytest.mark.thorough),
        pytest.param([KERAS, "--spread"], marks=pytest.mark.thorough),
    ],
    ids=["keras", "own-spread", "keras-spread"],
)
def test_the_examples_keep_the_promise(arguments):
    told = trainshed("check", *arguments).stdout
    assert "SIGKILL at step" in told
    assert "training moves val_accuracy" in told


@pytest.mark.slow
@pytest.mark.skipif(not library.is_available(), reason="the promise is narrower here")
@pytest.mark.parametrize("job", recorded.OWN_JOBS)
def test_the_examples_give_their_committed_bytes(job, tmp_path, messages):
    options = recorded.options(job, tmp_path) | {"device": "cpu", "threads": 3}
    ts.train(ROOT / job, out=tmp_path / "run", **options)
    found = recorded.bytes_of(result(tmp_path / "run"))
    assert found == recorded.committed("fingerprints.json")[job]
    assert "the kernels cannot take" not in messages.text


@pytest.mark.thorough
def test_check_fails_a_job_with_hidden_state_and_says_where(tmp_path):
    told = trainshed("check", edited(tmp_path, *HIDDEN["batch"]), code=1).stderr
    assert "parts from the first at step 1" in told
    assert "Hidden random state: batch(" in told


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("first values", "hidden starts from other values"),
        ("loss", "the loss uses RandomUniform"),
        ("trace", "another program each time"),
    ],
)
def test_each_kind_of_hidden_state_is_named(kind, cause, tmp_path, placement):
    spec = catalog.find(edited(tmp_path, *HIDDEN[kind]))
    [found] = hidden_state(spec, {"data": "example"}, tmp_path)
    assert cause in found


@pytest.mark.slow
def test_the_files_hash_is_part_of_the_run_and_its_copy_runs_only_if_known(tmp_path, placement):
    job, run = shutil.copy(OWN, tmp_path / "job.py"), tmp_path / "run"
    trained = ts.train(job, data="example", out=run, steps=5, hidden=8, threads=2)
    job.write_text(job.read_text().replace("hidden, 0.2", "hidden, 0.3"))
    with pytest.raises(ts.UsageError, match="is not the job that"):
        ts.train(job, data="example", out=run, steps=9)
    assert ts.load(run).parameter("hidden").shape == (64, 8)

    elsewhere = {"TRAINSHED_CACHE_DIR": str(tmp_path / "another user's cache")}
    trainshed("set", run, "steps=9", env=elsewhere)
    assert "not run unasked" in trainshed("resume", run, env=elsewhere, code=2).stderr
    trainshed("resume", run, job=OWN, env=elsewhere)
    assert trained.status()["step"] == 9


@pytest.mark.thorough
def test_a_package_offers_a_job_by_entry_point(tmp_path):
    shutil.copy(OWN, tmp_path / "theirs.py")
    (info := tmp_path / "theirs-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: theirs\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[trainshed.jobs]\ntable = theirs:SPEC\n")
    env = {"PYTHONPATH": f"{tmp_path}:{ROOT / 'app'}"}
    trainshed("train", "table", data="example", out=tmp_path / "run", epochs=3, env=env)
    assert result(tmp_path / "run")["metrics"]["val_accuracy"] > 0.8
    assert "needs the package" in trainshed("resume", tmp_path / "run", code=2).stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class Classifier:", "class Classifier", r"job\.py, line \d+: expected ':'"),
        ("import numpy as np", "import nowhere", r"job\.py, line 9: ModuleNotFoundError"),
        ("SPEC = ", "OTHER = ", "it offers no job"),
    ],
)
def test_a_broken_file_is_explained(old, new, message, tmp_path, placement):
    with pytest.raises(ts.InputError, match=message):
        catalog.find(edited(tmp_path, old, new))


def test_the_keras_adapter_takes_kerass_own_step(tmp_path, placement):
    """Dropout aside, since Keras draws other masks."""
    import keras

    job = tmp_path / "job.py"
    job.write_text(KERAS.read_text().replace("Dropout(0.3)", "Dropout(0.0)"))
    options = {"optimizer": "sgd", "lr": 0.1, "steps": 1, "threads": 2}
    run = ts.train(job, data="example", out=tmp_path / "run", **options)
    adapter = run._trained.job
    batch, model = adapter.batch(0, 0), keras.models.clone_model(adapter._model)
    model.set_weights([values for _, values in adapter.initial_values()])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.1), loss, jit_compile=False)
    model.train_on_batch(batch["inputs"], batch["targets"])

    ours = keras.saving.load_model(run.export(tmp_path / "out", "keras") / "model.keras")
    for expected, found in zip(model.get_weights(), ours.get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert np.abs(run.parameter("004.moving_mean")).max() > 1e-3
