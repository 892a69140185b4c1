"""Sample models and checkpoints for the compatibility tests.

Run this file to write tests/storage/samples/versionN with the installed vgp, where N is its format version.
With names of COMMAND_LINE_SAMPLES as arguments, it writes only those.
Never regenerate the samples of a released version: they stand for the files that users have.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import vgp
from vgp.storage import load_checkpoint, save_checkpoint

SAMPLES = Path(__file__).resolve().parent / "storage" / "samples"
DATA = SAMPLES / "data"

_BUDGET = ("generations=4", "max_size=20")
_PENDULUM = ("data=pendulum.csv", "target=period", "features=[length,g]")
# The arguments of each sample that has a checkpoint. The first one names the data file.
COMMAND_LINE_SAMPLES = {
    "terms": (
        "data=growth.csv",
        "target=height",
        "features=[dose,site,sown]",
        "weight=w",
        "constraints.costs={mul: 2}",
        "generations=8",
    ),
    "gp": (*_PENDULUM, "algorithm=gp", "algorithm.population=60", "algorithm.tuner=lm", *_BUDGET),
    "gpa_es": (*_PENDULUM, "algorithm=gpa_es", "algorithm.population=8", "algorithm.es_cycles=9", *_BUDGET),
    "form": (*_PENDULUM, "sigma=error", "form=k*(length/g)**n", "generations=2"),
    "units": (*_PENDULUM, "units.inputs={length: m, g: m/s^2}", "units.target=s", *_BUDGET),
    "outliers": ("data=readings.csv", "target=y", "form=k*x", "generations=2"),
    "groups": ("data=subjects.csv", "target=level", "generations=2", "max_size=8"),
    "work_units": (*_PENDULUM, "generations=1", "max_size=12"),
    "alternatives": (*_PENDULUM, "guesses=[k*length]", *_BUDGET),
    "huber": (*_PENDULUM, "loss=huber", *_BUDGET),
    "classification": ("data=species.csv", "task=classification", "target=species", *_BUDGET),
    "transform": (*_PENDULUM, "task=transform", "task.n_components=2", *_BUDGET),
    "forecast": ("data=sales.csv", "task=forecast", "target=sales", "features=[price]", "task.lags=2", *_BUDGET),
    "dynamics": ("data=tank.csv", "task=dynamics", "task.controls=[valve]", *_BUDGET),
}


def list_samples(file_name):
    """Return the sample directories, of all format versions, that hold this file."""
    return sorted(path.parent for path in SAMPLES.glob(f"version*/*/{file_name}"))


def format_sample_id(directory):
    return f"{directory.parent.name}-{directory.name}"


def read_document(path):
    """Return the JSON document of a model or a checkpoint."""
    if path.suffix == ".json":
        return json.loads(path.read_bytes())
    with np.load(path) as archive:
        return json.loads(archive["document"].tobytes())


def copy_with_document(source, destination, document):
    """Copy a model or a checkpoint, with its JSON document replaced."""
    content = json.dumps(document).encode()
    if source.suffix == ".json":
        destination.write_bytes(content)
    else:
        with np.load(source) as archive:
            np.savez(destination, **{**archive, "document": np.frombuffer(content, np.uint8)})


def iterate_items(data, path=()):
    """Yield the path and value of everything nested in the JSON `data`."""
    for key, value in data.items() if isinstance(data, dict) else enumerate(data if isinstance(data, list) else ()):
        yield (*path, key), value
        yield from iterate_items(value, (*path, key))


def generate_tables():
    rng = np.random.default_rng(0)
    dose, length, g = rng.uniform(1, 3, 40), rng.uniform(0.2, 2, 40), rng.uniform(2, 12, 40)
    site, days = rng.choice(["north", "south", "west"], 40), rng.permutation(40)
    height = dose**2 + 3 * (site == "south") + 0.2 * days + rng.normal(0, 0.1, 40)
    sown = pd.Timestamp("2020-03-01") + pd.to_timedelta(days, "D")
    yield "growth", {"dose": dose, "site": site, "sown": sown, "w": rng.uniform(1, 2, 40), "height": height}

    error = rng.uniform(0.01, 0.03, 40)
    yield (
        "pendulum",
        {"length": length, "g": g, "error": error, "period": rng.normal(6.28 * (length / g) ** 0.5, error)},
    )

    a, b = rng.uniform(-1, 1, (2, 45))
    yield "species", {"a": a, "b": b, "species": np.where(a > 0.3, "elm", np.where(b > 0, "oak", "yew"))}

    price, sales = rng.uniform(1, 2, 53), np.full(53, np.nan)
    sales[0] = 10
    for step in range(1, 50):
        sales[step] = 0.7 * sales[step - 1] + 6 / price[step] + rng.normal(0, 0.05)
    yield "sales", {"date": pd.bdate_range("2021-01-04", periods=53), "price": price, "sales": sales}

    valve, level = np.repeat(rng.uniform(0, 2, 5), 12), np.ones(60)
    for step in range(1, 60):  # the exact solution of d(level)/dt = valve - level
        level[step] = valve[step - 1] + (level[step - 1] - valve[step - 1]) * np.exp(-0.1)
    yield "tank", {"t": 0.1 * np.arange(60), "level": level, "valve": valve}

    x = rng.integers(1, 1000, 1300)  # more rows than the search samples
    yield "readings", {"x": x, "y": np.where(np.arange(1300) % 400, np.round(rng.normal(7 * x, 0.2 * x)), -99_999)}

    subject, t = np.repeat(np.arange(4), 6), rng.uniform(1, 5, 24)
    yield "subjects", {"subject": subject, "t": t, "level": rng.normal(rng.uniform(2, 9, 4)[subject] / t, 0.02)}


def get_data_file(name):
    return COMMAND_LINE_SAMPLES[name][0].removeprefix("data=")


def read_data(file_name):
    return pd.read_csv(DATA / file_name)


def fit_library_samples():
    """Yield the name and estimator of each sample that `save` writes."""
    options = {"generations": 4, "max_size": 20, "random_state": 0}
    pendulum, species, tank = read_data("pendulum.csv"), read_data("species.csv"), read_data("tank.csv")
    X, y = pendulum[["length", "g"]], pendulum.period
    targets = np.column_stack((y, X.length * X.g))
    yield "library_targets", vgp.SymbolicRegressor(**options).fit(X.to_numpy(), targets)
    constraints = vgp.Constraints({"sin": 3}, {"exp": ["exp"]}, {"pow": (None, "constant")}, 6)
    units = vgp.Units(["m", "m/s^2"], "s")
    regressor = vgp.SymbolicRegressor(constraints=constraints, units=units, guesses=["k*sqrt(length/g)"], **options)
    yield "library_prior", regressor.fit(X, y)
    classifier = vgp.SymbolicClassifier(class_weight={True: 2}, **options)
    yield "library_classifier", classifier.fit(species[["a", "b"]], species.species == "elm")
    yield "library_transformer", vgp.SymbolicTransformer(**options).fit(species[["a", "b"]], species.species)
    yield "library_forecaster", vgp.SymbolicForecaster([1], season=4, **options).fit(tank.level.to_numpy())
    dynamics = vgp.SymbolicDynamics(vgp.GP(population=20, max_depth=6), **options)
    yield "library_dynamics", dynamics.fit(X.to_numpy(), 0.1, derivatives=targets)
    form = vgp.SymbolicDynamics(form={"level": "a*valve - b*level"}, **options)
    yield "library_dynamics_form", form.fit(tank[["level"]], tank.t, tank[["valve"]])


def compute_predictions(name, estimator):
    """Return the output of each prediction method on a few rows, as nested lists by method name."""
    library_files = {"library_classifier": "species.csv", "library_transformer": "species.csv"}
    library_files["library_dynamics_form"] = "tank.csv"
    file_name = get_data_file(name) if name in COMMAND_LINE_SAMPLES else library_files.get(name, "pendulum.csv")
    frame = read_data(file_name).tail(3)
    X = frame[["length", "g"]].to_numpy() if name in ("library_targets", "library_dynamics") else frame
    match estimator.kind:
        case "regression":
            outputs = {"predict": estimator.predict(X), "predict_interval": estimator.predict_interval(X)}
        case "classification":
            outputs = {"predict": estimator.predict(X), "predict_proba": estimator.predict_proba(X)}
        case "transform":
            outputs = {"transform": estimator.transform(X)}
        case "forecast":
            outputs = {"predict": estimator.predict(3, frame[["price"]] if name == "forecast" else None)}
        case "dynamics" if name != "library_dynamics":
            states, controls = frame[["level"]], frame[["valve"]]
            outputs = {"predict": estimator.predict(states, controls)}
            outputs["simulate"] = estimator.simulate([1.0], [0, 1, 2], [[0.0], [1.0], [2.0]])
        case "dynamics":
            outputs = {"predict": estimator.predict(X)}
    return {method: np.asarray(output).tolist() for method, output in outputs.items()}


def build_predict_arguments(name, model_path, output_path):
    interval = ["interval=0.9"] if name in ("terms", "form") else []
    return ["task=predict", f"model={model_path}", f"data={get_data_file(name)}", f"output={output_path}", *interval]


def run_command(directory, *arguments):
    subprocess.run([sys.executable, "-m", "vgp", *arguments, "progress=false"], cwd=directory, check=True)


def write_samples(work_directory, names):
    DATA.mkdir(exist_ok=True)
    for name, columns in generate_tables():
        if not (DATA / f"{name}.csv").exists():
            pd.DataFrame(columns).to_csv(DATA / f"{name}.csv", index=False, float_format="%.6g")
    shutil.copytree(DATA, work_directory, dirs_exist_ok=True)
    output_directory, predictions = work_directory / "samples", {}
    for name, arguments in COMMAND_LINE_SAMPLES.items():
        if names and name not in names:
            continue
        run_command(work_directory, *arguments, "refit=false", "report=false", f"hydra.run.dir={name}")
        (output_directory / name).mkdir(parents=True)
        model_path = shutil.copy(work_directory / name / "model.json", output_directory / name)
        checkpoint = load_checkpoint(work_directory / name / "checkpoint.npz")
        checkpoint.config["data"] = get_data_file(name)  # the command line stores an absolute path
        save_checkpoint(output_directory / name / "checkpoint.npz", checkpoint)
        csv_path = output_directory / name / "predictions.csv"
        run_command(work_directory, *build_predict_arguments(name, model_path, csv_path))
        header, *rows = csv_path.read_text().splitlines(keepends=True)
        csv_path.write_text("".join([header, *rows[-3:]]))
        predictions[name] = compute_predictions(name, vgp.load(model_path))
    for name, estimator in () if names else fit_library_samples():
        (output_directory / name).mkdir()
        estimator.save(output_directory / name / "model.json")
        predictions[name] = compute_predictions(name, estimator)
    for name, outputs in predictions.items():
        (output_directory / name / "predictions.json").write_text(json.dumps(outputs) + "\n")
    version = json.loads(Path(model_path).read_bytes())["version"]
    shutil.copytree(output_directory, SAMPLES / f"version{version}", dirs_exist_ok=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        write_samples(Path(directory), sys.argv[1:])
