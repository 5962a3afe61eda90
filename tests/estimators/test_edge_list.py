"""Tables of scored pairs, loaded as users load them."""

from datetime import date
from decimal import Decimal
from io import StringIO
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from skcertclust import SDPCorrelationClustering, similarity_from_pairs

# Two groups that one wrong link joins, and a pair that is scored as different.
CSV = """left,right,score
1,2,0.9
3,2,0.8
1,3,0.75
3,10,0.6
10,11,0.95
2,10,0
12,11,0.25
"""
CLUSTERS = [[1, 2, 3], [10, 11], [12]]


def cluster_pairs(left, right, score, ids=None, number=int):
    S, ids = similarity_from_pairs(left, right, score, ids)
    model = SDPCorrelationClustering("precomputed", threshold=0.5, absent="unknown").fit(S)
    groups = (ids[model.labels_ == label] for label in range(model.n_clusters_))
    return sorted(sorted(map(number, group)) for group in groups)


def get_columns(table):
    return table["left"], table["right"], table["score"]


def read_with_pandas(text=CSV, **options):
    return pd.read_csv(StringIO(text), **options)


def read_with_polars(text=CSV, **options):
    return pl.read_csv(StringIO(text), **options)


def read_as_text(text):
    return read_with_pandas(text, dtype=str, keep_default_na=False)


def read_as_nullable(text):
    return read_with_pandas(text, dtype_backend="numpy_nullable")


def read_as_lists(text):
    return read_as_text(text).to_dict("list")


LOADERS = [read_with_pandas, read_with_polars, read_as_text, read_as_nullable, read_as_lists]
COMMAS = CSV.replace(",", ";").replace(".", ",")

TABLES = {
    **{load.__name__: load(CSV) for load in LOADERS},
    "categories": read_with_pandas(dtype={"left": "category", "right": "category"}),
    "nullable text": read_with_pandas(dtype="string"),
    "narrow numbers": read_with_pandas(
        dtype={"left": "uint64", "right": "int8", "score": "float32"}
    ),
    "one id column of floats": read_with_pandas(dtype={"left": float}),
    "objects": read_with_pandas().astype(object),
    "decimals": read_with_pandas(converters={"score": Decimal}),
    "decimal commas": read_with_pandas(COMMAS, sep=";", decimal=","),
    "shuffled": read_with_pandas().sample(frac=1, random_state=0),
    "both directions": pd.concat(
        [read_with_pandas(), read_with_pandas(names=["right", "left", "score"], header=0)]
    ),
    "with itself": read_with_pandas(CSV + "3,3,0.5\n3,3,0.5\n"),
    "polars text": read_with_polars(infer_schema=False),
    "polars categories": read_with_polars(infer_schema=False).cast({"left": pl.Categorical}),
    "polars decimals": read_with_polars().cast({"score": pl.Decimal(4, 2)}),
    "numpy records": np.genfromtxt(StringIO(CSV), delimiter=",", names=True),
    "numpy text": np.genfromtxt(StringIO(CSV), delimiter=",", names=True, dtype="U4,U4,U4"),
}


@pytest.mark.filterwarnings("ignore:left equals right")
@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_tables_give_the_same_clusters(table):
    assert cluster_pairs(*get_columns(table)) == CLUSTERS


@pytest.mark.filterwarnings("ignore:left equals right")
def test_matrix_holds_each_score_on_both_sides():
    S, ids = similarity_from_pairs(["b", "c", "a", "d"], ["a", "b", "c", "d"], [0.9, -2, 0, 5])
    assert ids.tolist() == ["a", "b", "c", "d"]
    expected = [[0, 0.9, 0, 0], [0.9, 0, -2, 0], [0, -2, 0, 0], [0, 0, 0, 5]]
    assert_array_equal(S.toarray(), expected)
    assert S.nnz == 7  # the score of 0 is stored


@pytest.mark.filterwarnings("ignore:left equals right")
@pytest.mark.parametrize("threshold", [0.5, "mean"])
def test_self_pairs_do_not_change_a_fit_with_a_threshold(threshold):
    columns = [0, 1, 2, 0, 3], [1, 2, 3, 0, 3], [0.9, 0.9, 0.9, 5.0, 0.0]
    model, expected = (
        SDPCorrelationClustering("precomputed", threshold=threshold, random_state=0).fit(
            similarity_from_pairs(*(column[:n_pairs] for column in columns))[0]
        )
        for n_pairs in (5, 3)
    )
    assert_array_equal(model.labels_, expected.labels_)
    assert (model.threshold_, model.absent_) == (expected.threshold_, expected.absent_)
    assert model.certificate_.objective == expected.certificate_.objective


@pytest.mark.filterwarnings("ignore:left equals right")
def test_self_pair_with_two_scores_is_rejected():
    with pytest.raises(ValueError, match=r"pair \(0, 0\) has two scores"):
        similarity_from_pairs([0, 0, 0], [1, 0, 0], [0.9, 1.0, 0.5])


@pytest.mark.parametrize("container", [list, np.array, pd.Index, pl.Series])
def test_ids_set_the_order_and_keep_unpaired_records(container):
    expected = [12, 99, 3, 1, 11, 2, 10]
    S, ids = similarity_from_pairs(*get_columns(read_with_pandas()), ids=container(expected))
    assert ids.tolist() == expected
    assert (S[0, 4], S[3, 2], S[[1]].nnz) == (0.25, 0.75, 0)
    assert cluster_pairs(*get_columns(read_with_pandas()), ids=container(expected)) == [
        *CLUSTERS,
        [99],
    ]


@pytest.mark.parametrize(
    "table", [read_with_pandas().iloc[:0], read_with_polars().clear(), read_as_lists(CSV[:17])]
)
def test_no_pairs(table):
    assert cluster_pairs(*get_columns(table), ids=["1", "2"]) == [[1], [2]]
    with pytest.raises(ValueError, match=r"no pairs and no ids.*score, ids=all_ids\)"):
        similarity_from_pairs(*get_columns(table))


@pytest.mark.parametrize(
    "rename",
    [
        lambda number: 2**62 + number,
        lambda number: 2**70 + number,
        lambda number: ("shop", number),
        lambda number: number if number < 3 else f"part {number}",
        lambda number: "0" * number + "7",
        lambda number: f"1.{number}",
        lambda number: f"Größe {number}",
        lambda number: str(number).encode(),
        lambda number: np.datetime64("2020-01-01", "s") + np.timedelta64(number, "s"),
    ],
)
@pytest.mark.parametrize("container", [list, pd.Series])
def test_ids_of_any_type(rename, container):
    left, right, score = get_columns(read_with_pandas())
    numbers = {rename(number): number for number in range(13)}
    left, right = (container([rename(number) for number in side]) for side in (left, right))
    assert cluster_pairs(left, right, score, number=numbers.get) == CLUSTERS


def test_boolean_scores():
    table = read_with_pandas()
    S, _ = similarity_from_pairs(table["left"], table["right"], table["score"] > 0.5)
    assert (S.nnz, S.sum()) == (14, 10)


def test_input_is_not_modified():
    table, ids = read_with_pandas(), np.array([12, 11, 10, 3, 2, 1])
    S, actual = similarity_from_pairs(*get_columns(table), ids=ids)
    S.data[:], actual[:] = -1, -1
    assert table.equals(read_with_pandas())
    assert ids.tolist() == [12, 11, 10, 3, 2, 1]


@pytest.mark.parametrize("load", LOADERS)
@pytest.mark.parametrize(
    ("line", "message"),
    [
        (",12,0.5", "left has no id at row 7"),
        ("12,,0.5", "right has no id at row 7"),
        ("1,12,", "score is nan at row 7. Drop the pairs that have no score"),
        ("1,12,-inf", "score is -inf at row 7.*clip"),
        ("1,12,high", "score must hold numbers, and is 'high' at row 7"),
        ("1,12,50%", "is '50%' at row 7"),
        ('1,12,"0,5"', "is '0,5' at row 7.*decimal=','"),
        ("2,1,0.7", r"The pair \('?1'?, '?2'?\) has two scores, 0.9 and 0.7"),
    ],
)
def test_invalid_row_is_rejected(load, line, message):
    with pytest.raises(ValueError, match=message):
        similarity_from_pairs(*get_columns(load(CSV + line + "\n")))


@pytest.mark.parametrize(
    "table", [read_with_pandas(COMMAS, sep=";"), read_with_polars(COMMAS, separator=";")]
)
def test_decimal_commas_are_rejected(table):
    with pytest.raises(ValueError, match=r"is '0,9' at row 0.*decimal=','"):
        similarity_from_pairs(*get_columns(table))


@pytest.mark.parametrize("score", [["a", "b"], pd.to_datetime(["2020", "2021"]), [1j, 2j]])
def test_non_numeric_score_column_is_rejected(score):
    with pytest.raises(ValueError, match="score must hold numbers"):
        similarity_from_pairs([1, 2], [2, 3], score)


def test_id_that_pandas_reads_as_missing():
    text = "left,right,score\nNA,NO,0.9\n"
    with pytest.raises(ValueError, match=r"left has no id at row 0.*keep_default_na=False"):
        similarity_from_pairs(*get_columns(read_with_pandas(text)))
    assert cluster_pairs(*get_columns(read_as_text(text)), number=str) == [["NA", "NO"]]


@pytest.mark.parametrize(
    ("table", "spellings"),
    [
        (read_with_pandas(CSV + "1,x,0.5\n"), r"\d+ and '\d+'"),
        (read_with_polars(CSV + "1,x,0.5\n"), r"\d+ and '\d+'"),
        (read_with_pandas("left,right,score\n007,x,1\n008,007,1\n"), "7 and '007'"),
        (read_with_pandas(dtype={"left": float, "right": str}), r"\d+\.0 and '\d+'"),
        (read_with_pandas(dtype={"left": float}).astype(str), r"'10' and '10\.0'"),
        (read_with_pandas("left,right,score\na, b, 1\nb, c, 1\n"), "' b' and 'b'"),
        (read_with_pandas("left,right,score\na,b\xa0,1\nb,c,1\n"), r"'b' and 'b\\xa0'"),
        ({"left": np.array([b"a"]), "right": np.array(["a"]), "score": [1]}, "b'a' and 'a'"),
    ],
)
def test_id_with_two_spellings_is_rejected(table, spellings):
    with pytest.raises(ValueError, match=f"The ids {spellings} look like one record.*dtype=str"):
        similarity_from_pairs(*get_columns(table))


@pytest.mark.parametrize(
    ("value", "other"),
    [
        (UUID(int=2**100 + 10), str(UUID(int=2**100 + 10))),
        (UUID(int=2**100 + 10), UUID(int=2**100 + 10).hex.upper()),
        (Decimal("7"), "007"),
        (Decimal("0.1"), "0.1"),
        (Decimal("0.1"), 0.1),
        (date(2020, 1, 2), "2020-01-02"),
        (("left", 1), ("left", "1")),
    ],
)
def test_object_id_beside_its_text_is_rejected(value, other):
    for left, right in (([value, "x"], ["y", other]), ([other, "x"], ["y", value])):
        with pytest.raises(ValueError, match="look like one record"):
            similarity_from_pairs(left, right, 0.9)


def test_masked_values_are_missing():
    masked = np.ma.array([3, 4], mask=[False, True])
    with pytest.raises(ValueError, match="score is nan at row 1"):
        similarity_from_pairs([1, 2], [2, 3], masked)
    with pytest.raises(ValueError, match="right has no id at row 1"):
        similarity_from_pairs([1, 2], masked, 0.9)


def test_two_tables_with_shared_row_numbers():
    advice = r"two tables.*\('left', 1\)"
    with pytest.raises(ValueError, match=advice):
        similarity_from_pairs([1, 2, 3], [1, 2, 3], [0.9, 0.8, 0.7])
    with pytest.raises(ValueError, match=advice):
        similarity_from_pairs([1, 2], [2, 1], [0.9, 0.2])
    with pytest.warns(UserWarning, match=advice):
        similarity_from_pairs([1, 2, 3], [1, 3, 4], [0.7, 0.8, 0.9])
    left, right = ([(side, row) for row in (1, 2)] for side in ("left", "right"))
    assert cluster_pairs(left, right, 0.9, number=tuple) == [
        [left[0], right[0]],
        [left[1], right[1]],
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "matrix",
    [
        np.array([[1, 0.9], [0.90000004, 1]]),
        np.array([[1, 1e-17, 0.5, 0.5], [-2e-17, 1, 0.5, 0.5], *[[0.5] * 4] * 2]),
        np.corrcoef(np.random.default_rng(0).normal(size=(20, 9))),
        np.cov(np.random.default_rng(0).normal(size=(6, 9))),
    ],
)
def test_long_form_equals_the_matrix(matrix):
    rows, cols = np.indices(matrix.shape).reshape(2, -1)
    S, _ = similarity_from_pairs(rows, cols, matrix.ravel())
    assert_array_equal(S.toarray(), (matrix + matrix.T) / 2)


def test_sentinel_scores_do_not_hide_a_conflict():
    with pytest.raises(ValueError, match=r"pair \(0, 1\) has two scores, 5.0 and -4.0"):
        similarity_from_pairs([0, 1, *range(2, 30)], [1, 0, *range(3, 31)], [5, -4] + [-1e9] * 28)


@pytest.mark.parametrize("score", [1, 1.0, True, np.float32(1), np.array(1.0), Decimal(1)])
def test_scalar_score_applies_to_all_pairs(score):
    S, _ = similarity_from_pairs(["a", "b"], ["b", "c"], score)
    assert_array_equal(S.toarray(), [[0, 1, 0], [1, 0, 1], [0, 1, 0]])


@pytest.mark.parametrize(
    ("ids", "expected"),
    [(set("cab"), "abc"), (dict.fromkeys("cab").keys(), "cab"), (dict.fromkeys("cab"), "cab")],
)
def test_ids_as_set_or_dict_keys(ids, expected):
    S, actual = similarity_from_pairs(["a"], ["b"], [0.9], ids=ids)
    assert actual.tolist() == list(expected)
    assert S[expected.index("a"), expected.index("b")] == 0.9


def test_ids_can_declare_two_spellings_distinct():
    S, _ = similarity_from_pairs([1], ["1"], [0.5], ids=[1, "1"])
    assert_array_equal(S.toarray(), [[0, 0.5], [0.5, 0]])


def test_long_ids_that_were_read_as_floats():
    text = f"left,right,score\n{2**60},1,0.9\n{2**60 + 1},2,0.9\n,3,0.9\n"
    with pytest.raises(ValueError, match=r"left holds floats.*lost its last digits"):
        similarity_from_pairs(*get_columns(read_with_pandas(text).dropna()))
    for table in (read_as_nullable(text).dropna(), read_with_polars(text).drop_nulls()):
        assert cluster_pairs(*get_columns(table)) == [[1, 2**60], [2, 2**60 + 1]]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([1, 2, 3, 10, 11], "The id 12 is in a pair, but not in ids"),
        ([1, 2, 3, 10, 11, 12, 2], "The id 2 is repeated in ids"),
        ([1, 2, 3, 10, 11, 12, None], "ids has no id at row 6"),
        (["1", "2", "3", "10", "11", "12"], "The ids 1 and '1' look like one record"),
    ],
)
def test_invalid_ids_are_rejected(ids, message):
    with pytest.raises(ValueError, match=message):
        similarity_from_pairs(*get_columns(read_with_pandas()), ids=ids)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [2], [1, 1]), "right must hold one value for each of the 2 rows"),
        (([1, 2], [2, 3], [0.5]), "score must hold one value for each of the 2 rows"),
        (("left", "right", "score"), "left must be one column"),
        (
            (read_with_pandas()[["left", "right"]], [], []),
            r"left must be one column. Got shape \(7, 2\)",
        ),
        (([{"id": 1}], [{"id": 2}], [1]), "must be single hashable values"),
    ],
)
def test_invalid_shape_is_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        similarity_from_pairs(*arguments)


@pytest.mark.parametrize("load", [read_with_pandas, read_with_polars])
def test_fit_rejects_an_edge_list(load):
    with pytest.raises(ValueError, match="for a table of pairs use similarity_from_pairs"):
        SDPCorrelationClustering("precomputed", threshold=0.5).fit(load(CSV))


FEATURES = "name,width,height\na,0.5,1\nb,0.75,1\nc,9.5,8\nd,9.25,8\n"


@pytest.mark.parametrize(
    "load", [read_with_pandas, read_with_polars, read_as_text, read_as_nullable]
)
def test_tables_of_features(load):
    table, model = load(FEATURES), SDPCorrelationClustering()
    assert_array_equal(model.fit_predict(table[["width", "height"]]), [0, 0, 1, 1])
    with pytest.raises(ValueError, match="could not convert string to float: 'a'"):
        model.fit(table)
    with pytest.raises(ValueError, match=r"contains NaN|string to float: ''"):
        model.fit(load(FEATURES + "e,,1\n")[["width", "height"]])
