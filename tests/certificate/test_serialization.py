"""Saving and loading, damaged and hostile files, and files from other machines."""

import errno
import io
import json
import os
import pickle
import stat
import struct
import subprocess
import sys
import tracemalloc
import zipfile
from dataclasses import fields, replace
from pathlib import Path
from unittest import mock

import golden_files
import numpy as np
import pytest
from threadpoolctl import threadpool_info

from skcertclust import Certificate, CertificateError
from skcertclust.certificate import schema, serialization
from skcertclust.certificate.checker import MAX_DEPTH
from skcertclust.certificate.composite import DecompositionProof
from skcertclust.certificate.proof import FrozenRecord

KINDS = sorted(golden_files.GOLDEN_CASES)


def describe_contents(value):
    if isinstance(value, FrozenRecord):
        return type(value), [
            (f.name, describe_contents(getattr(value, f.name))) for f in fields(value)
        ]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes(), value.flags.writeable
    return (
        [describe_contents(item) for item in value]
        if isinstance(value, tuple)
        else (type(value), value)
    )


def read_members(kind):
    with np.load(golden_files.get_golden_path(kind), allow_pickle=False) as archive:
        return dict(archive)


def read_description(kind):
    return json.loads(read_members(kind)["description"].tobytes())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "certificate.npz"


def write_description(path, kind, description):
    text = description if isinstance(description, str) else json.dumps(description)
    np.savez(path, **{**read_members(kind), "description": np.frombuffer(text.encode(), np.uint8)})


def assert_rejected(path, reason=""):
    with pytest.raises(CertificateError, match=f"(?s){path.name} is not a valid certif.*{reason}"):
        Certificate.load(path)


@pytest.mark.parametrize("kind", KINDS)
def test_golden_file_verifies_and_round_trips(kind, path):
    certificate, X, weights = golden_files.load_golden_file(kind)
    assert certificate.verify(X, weights) == certificate.lower_bound
    assert certificate.lower_bound > 0.0 or kind == "inspection"
    certificate.save(path)
    assert describe_contents(Certificate.load(path)) == describe_contents(certificate)
    assert Certificate.load(path).verify(X, weights) == certificate.lower_bound


@pytest.mark.parametrize("kind", ["factored", "kmeans-sdp", "kmeans-outliers", "correlation-sdp"])
def test_new_certificate_round_trips_through_file_and_pickle(kind, path):
    certificate = golden_files.build_certificate(kind)
    certificate.save(str(path))
    for copy in (Certificate.load(str(path)), pickle.loads(pickle.dumps(certificate))):
        assert describe_contents(copy) == describe_contents(certificate)
        assert copy.verify(*golden_files.load_golden_file(kind)[1:]) == certificate.lower_bound


def test_golden_file_with_a_stored_presolve_verifies_on_rounded_data():
    certificate = Certificate.load(golden_files.PRESOLVE_PATH)
    X, weights = golden_files.PRESOLVE_X, golden_files.PRESOLVE_WEIGHTS
    presolve = certificate.statement.presolve
    assert presolve.point_of_sample[3] == presolve.point_of_sample[4]
    assert presolve.point_of_sample[7] == -1
    assert presolve.shift.tolist() == [1e4, 0.0]
    assert certificate.is_optimal
    assert certificate.verify(X, weights) == certificate.lower_bound
    noise = 1e-14 * np.random.default_rng(0).normal(size=X.shape)
    assert certificate.verify(X * (1.0 + noise), weights) == pytest.approx(certificate.lower_bound)
    with pytest.raises(CertificateError, match="the objective is"):
        certificate.verify(X + np.eye(*X.shape), weights)


def test_the_manual_lists_every_kind_and_field():
    manual = (Path(__file__).parents[2] / "doc" / "file_format.rst").read_text()
    names = {name for kind, (_, keys) in schema.RECORD_TYPES.items() for name in (kind, *keys)}
    names |= set(schema.define_record(Certificate, schema.CERTIFICATE_KEYS).attributes)
    assert not {name for name in names if f"`{name}`" not in manual}


def test_save_writes_exactly_the_given_path(tmp_path):
    golden_files.load_golden_file("spectral")[0].save(tmp_path / "proof.cert")
    assert os.listdir(tmp_path) == ["proof.cert"]


def test_save_keeps_the_mode_of_the_file_that_it_replaces(path):
    path.touch(0o600)
    golden_files.load_golden_file("spectral")[0].save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_schema_holds_every_field():
    for cls, attributes in schema.RECORD_TYPES.values():
        assert sorted(attributes.values()) == sorted(field.name for field in fields(cls))


def test_a_pickle_names_no_class_but_the_certificate():
    content = pickle.dumps(golden_files.load_golden_file("branch")[0])
    assert content.count(b"skcertclust.") == 1
    assert b'"version": 4' in content


def write_partially(file, **_):
    file.write(b"PK")
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("target", "effect", "raised"),
    [
        ("numpy.savez", write_partially, OSError),
        ("os.fsync", OSError(errno.ENOSPC, "No space left on device"), OSError),
        ("os.fsync", KeyboardInterrupt, KeyboardInterrupt),
    ],
)
def test_save_is_atomic(target, effect, raised, path):
    golden_files.load_golden_file("spectral")[0].save(path)
    before = path.read_bytes()
    with mock.patch(target, side_effect=effect), pytest.raises(raised):
        golden_files.load_golden_file("branch")[0].save(path)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def list_file_modes(directory):
    return {entry: entry.lstat().st_mode for entry in directory.rglob("*")}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no FIFOs.")
@pytest.mark.parametrize(
    ("name", "error_number"),
    [
        ("missing/certificate.npz", errno.ENOENT),
        ("missing/", errno.EISDIR),
        ("file/certificate.npz", errno.ENOTDIR),
        ("directory", errno.EISDIR),
        ("fifo", errno.EINVAL),
        ("fifo_link", errno.EINVAL),
        ("cyclic_link", errno.ELOOP),
    ],
)
def test_save_to_an_invalid_path_names_it_and_replaces_nothing(
    name, error_number, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    os.mkdir("directory")
    os.mkfifo("fifo")
    os.symlink("fifo", "fifo_link")
    os.symlink("cyclic_link", "cyclic_link")
    expected = list_file_modes(tmp_path)
    with pytest.raises(OSError, match=f": '{name}'$") as caught:
        golden_files.load_golden_file("spectral")[0].save(name)
    assert (caught.value.errno, caught.value.filename) == (error_number, name)
    assert list_file_modes(tmp_path) == expected


@pytest.mark.parametrize("file_type", [stat.S_IFCHR, stat.S_IFBLK, stat.S_IFSOCK])
def test_save_does_not_replace_a_device_or_a_socket(file_type, path):
    certificate = golden_files.load_golden_file("spectral")[0]
    path.touch()
    with (
        mock.patch("os.stat", return_value=mock.Mock(st_mode=file_type)),
        pytest.raises(OSError, match="regular file") as caught,
    ):
        certificate.save(path)
    assert caught.value.filename == str(path)
    assert path.read_bytes() == b""


def test_save_refuses_what_load_would(path):
    certificate = golden_files.load_golden_file("spectral")[0]
    with pytest.raises(CertificateError, match="uint8"):
        replace(certificate, labels=certificate.labels.astype(np.uint8)).save(path)
    for limit in ("MAX_BYTES", "MAX_DESCRIPTION_BYTES"):
        with mock.patch.object(serialization, limit, 300):
            with pytest.raises(CertificateError, match="at most"):
                certificate.save(path)
            assert_rejected(golden_files.get_golden_path("spectral"), "at most")
    assert not path.exists()


def test_load_raises_file_not_found(path):
    with pytest.raises(FileNotFoundError):
        Certificate.load(path)


def test_a_truncated_file_is_rejected(path):
    content = golden_files.get_golden_path("kmeans-prices").read_bytes()
    for length in [*range(0, len(content), 37), len(content) - 1]:
        path.write_bytes(content[:length])
        assert_rejected(path)


def test_foreign_files_are_rejected(path):
    path.write_text("x,y\n1,2\n")
    assert_rejected(path)
    np.savez(path, X=np.eye(3))
    assert_rejected(path)
    description = read_description("spectral")
    branch = {"kind": "branch", "first": 0, "second": 1, "together": 1, "apart": 1}
    outliers = {"kind": "kmeans-outliers", "outliers": None, "rest": 1}
    merges = {"kind": "correlation-merges", "pairs": None, "shares": None, "rest": 1}
    lattice = {"kind": "kmeans-lattice", "spacing": 1.0, "rest": 1}
    components = {"kind": "components", "parts": None, "proofs": 1}
    for change, reason in (
        ({"format": "another"}, "format is 'another'"),
        ({"version": 5}, "version 5, expected 1 to 4: upgrade"),
        ({"content": {"kind": "spectral"}}, "type Certificate"),
        ({"content": {"kind": "os.system"}}, "unknown kind"),
        ({"content": {**description["content"], "extra": 1}}, "extra"),
        ({"content": {**description["content"], "objective": "low"}}, "objective"),
        ({"content": {**description["content"], "labels": None}}, "labels"),
        ({"content": {**description["content"], "statement": None}}, "statement"),
        ({"content": {**description["content"], "proof": None}}, "type Proof"),
        ({"content": {**description["content"], "proof": branch}}, "type Proof"),
        ({"content": {**description["content"], "proof": outliers}}, "type Proof"),
        ({"content": {**description["content"], "proof": merges}}, "type Proof"),
        ({"content": {**description["content"], "proof": lattice}}, "type Proof"),
        (
            {"content": {**description["content"], "proof": components | {"proofs": [1]}}},
            "type Proof",
        ),
        ({"content": {**description["content"], "proof": components}}, "type tuple"),
        ({"content": {**description["content"], "progress": None}}, "history"),
        ({"content": {**description["content"], "stop_reason": 3}}, "stop_reason"),
        ({"content": {**description["content"], "is_unique": 0}}, "is_unique"),
        ({"content": {**description["content"], "gap_tol": -1.0}}, "negative"),
    ):
        write_description(path, "spectral", description | change)
        assert_rejected(path, reason)


class DirectoryCreator:
    def __init__(self, directory):
        self.directory = str(directory)

    def __reduce__(self):
        return os.mkdir, (self.directory,)


def test_nothing_is_unpickled(path):
    payload = DirectoryCreator(path.parent / "unpickled")
    path.write_bytes(pickle.dumps(payload))
    assert_rejected(path)
    for name in ("description", "float64"):
        np.savez(path, **{**read_members("spectral"), name: np.array([payload])})
        assert_rejected(path, "has dtype object")
    assert not os.path.exists(payload.directory)


def assert_rejected_or_valid(path, kind):
    """Whatever loads can be shown, and whatever verifies is true."""
    _, X, weights = golden_files.load_golden_file(kind)
    try:
        loaded = Certificate.load(path)
    except CertificateError as error:
        assert path.name in str(error)
        return
    assert repr(loaded).startswith("Certificate(")
    assert loaded._repr_html_().startswith("<table>")
    assert len(loaded.history) == len(loaded.progress)
    try:
        bound = loaded.verify(X, weights, max_work=1.0)
    except CertificateError:
        return
    assert bound <= golden_files.enumerate_costs(loaded.statement, X, weights).find_optimum().cost


def test_damaged_bytes_are_rejected_or_harmless(path):
    rng, content = np.random.default_rng(0), golden_files.get_golden_path("branch").read_bytes()
    for _ in range(300):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(len(content), size=rng.integers(1, 4))] = rng.integers(256)
        path.write_bytes(damaged.tobytes())
        assert_rejected_or_valid(path, "branch")


INVALID_VALUES = (
    None,
    True,
    -1,
    0,
    3,
    2**64,
    1e308,
    float("nan"),
    "int8",
    "array",
    "branch",
    [],
    [[]],
    {},
)


def iter_locations(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from iter_locations(child)


@pytest.mark.parametrize("kind", ["branch", "split", "kmeans-outliers", "correlation-exhaustion"])
def test_a_damaged_description_is_rejected_or_harmless(kind, path):
    rng = np.random.default_rng(0)
    for _ in range(80):
        description = read_description(kind)
        locations = list(iter_locations(description["content"]))
        node, key = locations[rng.integers(len(locations))]
        if rng.random() < 0.1:
            del node[key]
        else:
            node[key] = INVALID_VALUES[rng.integers(len(INVALID_VALUES))]
        write_description(path, kind, description)
        assert_rejected_or_valid(path, kind)


def assert_rejected_within_a_megabyte(path, reason=""):
    tracemalloc.start()
    try:
        assert_rejected(path, reason)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def set_declared_sizes(path, packed, unpacked):
    """Change what the archive's directory says of its last member."""
    raw = bytearray(path.read_bytes())
    index = raw.rindex(b"PK\x01\x02") + 20
    real = struct.unpack_from("<II", raw, index)
    struct.pack_into("<II", raw, index, packed or real[0], unpacked or real[0])
    path.write_bytes(raw)


def write_float_member(path, shape, n_bytes, compression=zipfile.ZIP_STORED):
    np.savez(path, **{k: v for k, v in read_members("spectral").items() if k != "float64"})
    header = io.BytesIO()
    layout = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, layout)
    with zipfile.ZipFile(path, "a", compression) as archive:
        archive.writestr("float64.npy", header.getvalue() + bytes(n_bytes))


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_file_that_unpacks_to_more_than_it_declares_is_rejected_at_once(compression, path):
    write_float_member(path, (2**20,), 2**23, compression)
    set_declared_sizes(path, None, None)
    assert_rejected_within_a_megabyte(path, "compressed")


@pytest.mark.parametrize(
    ("packed", "unpacked", "reason"),
    [(2**32 - 2, 2**32 - 2, "at most"), (2**30, 2**30, "truncated"), (2**30, 9000, "truncated")],
)
def test_a_member_that_declares_a_huge_size_is_rejected_at_once(packed, unpacked, reason, path):
    write_float_member(path, (2000,), 16000)
    set_declared_sizes(path, packed, unpacked)
    assert_rejected_within_a_megabyte(path, reason)


def test_a_huge_shape_allocates_nothing(path):
    write_float_member(path, (10**9,), 80)
    assert_rejected_within_a_megabyte(path)
    for shape in ([10**9], [10**5, 10**5], [-1], [2, 2, 2], [8.0]):
        description = read_description("spectral")
        description["content"]["labels"]["shape"] = shape
        write_description(path, "spectral", description)
        assert_rejected_within_a_megabyte(path, "shape")


def test_the_deepest_proof_that_verifies_also_loads(path):
    certificate, X, weights = golden_files.load_golden_file("spectral")
    proof = certificate.proof
    for _ in range(MAX_DEPTH - 1):
        proof = DecompositionProof(np.zeros(7, dtype=np.int8), (proof,))
    replace(certificate, proof=proof, lower_bound=0.999 * certificate.lower_bound).save(path)
    assert Certificate.load(path).verify(X, weights) > 0.0


@pytest.mark.parametrize(("depth", "reason"), [(3 * MAX_DEPTH, "nest"), (10**5, "")])
def test_deep_nesting_is_rejected(depth, reason, path):
    opening = '{"kind": "branch", "first": 0, "second": 1, "together": null, "apart": '
    nested = opening * depth + '{"kind": "spectral"}' + "}" * depth
    text = json.dumps(read_description("spectral")).replace('{"kind": "spectral"}', nested)
    write_description(path, "spectral", text)
    assert_rejected(path, reason)


WRITER = """
import sys
import numpy as np
from threadpoolctl import threadpool_info
from skcertclust import CertifiedKMeans, SDPCorrelationClustering

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 12)) * 0.6 ** np.arange(12)
balls = X + 30.0 * np.eye(12)[np.arange(90) % 3]
options = {"effort": 0.03, "random_state": 0}
for name, rows, model in [
    ("closed-form", balls, CertifiedKMeans(3, **options)),
    ("spectral", X, CertifiedKMeans(2, effort=0, random_state=0)),
    ("prices", X[:, :3], CertifiedKMeans(3, method="prices", **options)),
    ("sdp", X, CertifiedKMeans(3, method="sdp", **options)),
    ("factored", X, CertifiedKMeans(3, method="factored", **options)),
    ("cosine", X, SDPCorrelationClustering("cosine", method="sdp", **options)),
    ("rbf", balls, SDPCorrelationClustering(gamma=0.02, threshold=0.6, **options)),
    ("neighbors", X, SDPCorrelationClustering("nearest_neighbors", method="cycles", **options)),
]:
    np.save(f"{sys.argv[1]}/{name}.npy", rows)
    model.fit(rows).certificate_.save(f"{sys.argv[1]}/{name}.npz")
print(*(pool.get("architecture") for pool in threadpool_info()))
"""


def test_certificates_from_another_blas_kernel_and_thread_count_verify(tmp_path):
    own = {pool["architecture"] for pool in threadpool_info() if pool["internal_api"] == "openblas"}
    if not own & {"Haswell", "Zen", "SkylakeX", "Cooperlake", "SapphireRapids"}:
        pytest.skip("needs OpenBLAS on a processor that can also run an older kernel")
    settings = {"OPENBLAS_CORETYPE": "Nehalem", "OPENBLAS_NUM_THREADS": "3"}
    command = [sys.executable, "-c", WRITER, str(tmp_path)]
    writer = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert "Nehalem" in writer.stdout, writer.stderr
    files = sorted(tmp_path.glob("*.npz"))
    assert len(files) == 8
    for file in files:
        certificate = Certificate.load(file)
        assert certificate.verify(np.load(file.with_suffix(".npy"))) > 0.0, file.name
