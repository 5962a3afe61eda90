"""Imports run one way, so a bug in a solver can widen a gap but cannot make a false claim."""

import ast
import importlib.util
import sys
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import skcertclust

PACKAGE = Path(skcertclust.__file__).parent

# Each layer may import only itself and those after it.
LAYERS = [
    "plotting",
    "datasets",
    "estimators",
    "solvers",
    "certificate",
    "problems",
    "_utils",
]
TRUSTED = ("certificate", "problems")

# All that the checker may take from other packages: arrays, linear algebra and input rules.
NOT_SOLVERS = (
    "dask",
    "narwhals",
    "numpy",
    "scipy.linalg",
    "scipy.sparse",
    "scipy.spatial",
    "sklearn.neighbors",
    "sklearn.utils",
)


def list_sources(*layers):
    paths = (path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py")
    return sorted(path for path in paths if not layers or get_layer(path) in layers)


def get_layer(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def get_module_name(path):
    name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
    return name.removesuffix(".__init__")


@cache
def list_imports(path):
    """The full name of everything that a file imports, inside functions too."""
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return names


def is_within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def find_violations(paths, is_forbidden):
    assert paths
    return [
        (path.name, name) for path in paths for name in list_imports(path) if is_forbidden(name)
    ]


def test_every_file_is_in_a_layer():
    assert {get_layer(path) for path in list_sources()} == set(LAYERS)


def test_relative_and_local_imports_are_seen():
    actual = set(list_imports(PACKAGE / "solvers" / "sdp" / "cvxpy_solver.py"))
    assert {"cvxpy", "skcertclust.solvers.progress.ProgressIterator"} <= actual


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_downward(layer):
    allowed = [f"skcertclust.{name}" for name in LAYERS[LAYERS.index(layer) :]]
    assert not find_violations(
        list_sources(layer),
        lambda name: is_within(name, "skcertclust") and not is_within(name, *allowed),
    )


def test_there_is_no_import_cycle():
    """Imports within functions and under TYPE_CHECKING count too."""
    modules = {get_module_name(path): path for path in list_sources()}

    def find_module(name):
        return name if name in modules else name.rpartition(".")[0]

    graph = {name: set(map(find_module, list_imports(path))) for name, path in modules.items()}
    assert "skcertclust.certificate.schema" in graph["skcertclust.certificate.certificate"]
    TopologicalSorter(graph).prepare()  # CycleError lists the modules of a cycle


@pytest.mark.parametrize(
    "name", ["certificate/certificate.py", "certificate/claims.py", "plotting/html_repr.py"]
)
def test_claims_import_no_particular_problem(name):
    packages = {"chunked", "correlation", "kmeans", "kmedoids"}
    assert not find_violations([PACKAGE / name], lambda name: packages & set(name.split(".")))


def test_the_checker_imports_no_solver():
    allowed = ("skcertclust", *NOT_SOLVERS, *sys.stdlib_module_names)
    assert not find_violations(list_sources(*TRUSTED), lambda name: not is_within(name, *allowed))


def test_the_checker_uses_strict_arithmetic():
    for path in list_sources(*TRUSTED):
        assert "jit_fastmath" not in path.read_text(encoding="utf-8"), path
    assert skcertclust._utils.jit.jit_strict(get_layer).targetoptions["fastmath"] is False


def test_numbas_options_are_set_in_one_module():
    compilers = [f"numba.{name}" for name in ("jit", "njit", "vectorize", "guvectorize", "prange")]
    actual = find_violations(list_sources(), lambda name: name == "numba" or name in compilers)
    assert actual == [("jit.py", "numba")]


def test_only_public_parts_of_other_packages_are_imported():
    assert not find_violations(
        list_sources(), lambda name: "._" in name and not is_within(name, "skcertclust")
    )
