"""Outside its own modules, no code names a kind of constraint or tests for one."""

import ast
import re
from pathlib import Path

import pytest

import skcertclust

PACKAGE = Path(skcertclust.__file__).parent

# For each kind, the prefix of its modules and packages, and a pattern for its identifiers.
KINDS = {
    "size_": re.compile(
        r"size_?(limit|constrain|cut|branch|handler|range|proof)|has_limits|weight_(range|limit)",
        re.IGNORECASE,
    ),
    "link_": re.compile(r"CannotLink(Constraint|Handler)|SampleLinks|link_constraint"),
}

# These tables list every kind, a proof lists its own, and `Certificate.size_limits` is public.
REGISTRIES = {
    "certificate/certificate.py",
    "certificate/kmeans/constrained_spec.py",
    "certificate/schema.py",
    "certificate/sdp_dual.py",
    "estimators/param_validation.py",
    "solvers/kmeans/constraint_registry.py",
}

# Pricing takes an optional range of column weights, on which numba specializes its kernels.
PRICING_MODULES = {
    "certificate/kmeans/lagrangian.py",
    "solvers/kmeans/column_generation/pricing.py",
    "solvers/kmeans/column_generation/restricted_master.py",
}


def list_shared_modules(prefix):
    paths = (path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
    return [path.as_posix() for path in paths if not any(p.startswith(prefix) for p in path.parts)]


def parse_module(name):
    return ast.parse((PACKAGE / name).read_text(encoding="utf-8"))


def find_identifiers(tree, pattern):
    """The matching names of variables, attributes, definitions, arguments and imports."""
    fields = ("id", "attr", "name", "arg", "module")
    names = (getattr(node, field, None) for node in ast.walk(tree) for field in fields)
    return {name for name in names if isinstance(name, str) and pattern.search(name)}


def list_conditions(tree):
    """The conditions in a module, apart from those in numba kernels and `size_limits`."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.FunctionDef):
            is_kernel = any("jit" in ast.unparse(each) for each in node.decorator_list)
            if is_kernel or node.name == "size_limits":
                continue
        if isinstance(node, ast.Compare | ast.Match):
            yield node
        yield from getattr(node, "ifs", [])
        if isinstance(node, ast.If | ast.IfExp | ast.While):
            yield node.test
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance":
            yield node
        yield from list_conditions(node)


@pytest.mark.parametrize(
    "source",
    [
        "x = isinstance(p, SizeConstraint)",
        "x = p.size_limits is None",
        "x = 1 if has_limits else 0",
    ],
)
def test_conditions_on_a_kind_are_detected(source):
    conditions = list_conditions(ast.parse(source))
    assert any(find_identifiers(condition, KINDS["size_"]) for condition in conditions)


@pytest.mark.parametrize(("prefix", "pattern"), KINDS.items(), ids=list(KINDS))
def test_only_registries_name_a_kind(prefix, pattern):
    modules = set(list_shared_modules(prefix)) - REGISTRIES - PRICING_MODULES
    actual = {name: find_identifiers(parse_module(name), pattern) for name in modules}
    assert {name: identifiers for name, identifiers in actual.items() if identifiers} == {}


@pytest.mark.parametrize(("prefix", "pattern"), KINDS.items(), ids=list(KINDS))
def test_no_shared_code_tests_for_a_kind(prefix, pattern):
    assert not [
        (name, condition.lineno)
        for name in list_shared_modules(prefix)
        for condition in list_conditions(parse_module(name))
        if find_identifiers(condition, pattern)
    ]


@pytest.mark.parametrize(
    "name",
    [
        "problems/base.py",
        "problems/kmeans/problem.py",
        "certificate/proof.py",
        "certificate/checker.py",
        "solvers/sdp/douglas_rachford.py",
    ],
)
def test_core_classes_do_not_mention_cluster_sizes(name):
    text = (PACKAGE / name).read_text(encoding="utf-8")
    assert not re.findall(r"(?i)size[_ ]?(?:limit|constrain|min|max|cut)|cluster sizes", text)
