"""
Deduplicating a table of products
=================================

A record matcher scores some pairs of rows, and leaves you to turn the scores into groups. The usual
way is to take the connected components of the matches, where one false match joins two products.
Correlation clustering weighs each match against the conflicting non-matches.
"""

# %%
# A catalog with typos
# ----------------------
#
# Each of 1,000 products is entered one to six times, with letters dropped, doubled and swapped.

from difflib import SequenceMatcher
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.cluster import pair_confusion_matrix
from sklearn.neighbors import kneighbors_graph

from skcertclust import SDPCorrelationClustering, links_from_pairs, similarity_from_pairs

rng = np.random.default_rng(0)
WORDS = [
    ["black", "polished", "coated", "heavy", "flanged", "slotted", "metric", "threaded"],
    ["steel", "brass", "nylon", "copper", "titanium", "zinc"],
    ["hex bolt", "washer", "hinge", "bracket", "spring", "bearing", "valve", "clamp", "rivet"],
]


def make_name():
    code = "".join(rng.choice(list("abcdefghkmnprstx"), 3))
    return " ".join(rng.choice(words) for words in WORDS) + f" {code}-{rng.integers(1000, 10000)}"


def add_typos(name):
    for _ in range(rng.poisson(2)):
        i = rng.integers(len(name) - 1)
        a, b = name[i : i + 2]
        name = name[:i] + rng.choice([b, a + a + b, b + a]) + name[i + 2 :]
    return name


names = [make_name() for _ in range(1000)]
product = rng.permutation(np.repeat(np.arange(1000), rng.integers(1, 7, size=1000)))
catalog = pd.DataFrame(
    {"name": [add_typos(names[number]) for number in product]},
    index=[f"{row:05d}" for row in range(len(product))],
)
print(catalog[product == np.bincount(product).argmax()])

# %%
# A file of scored pairs
# ----------------------
#
# This stands in for your matcher. It compares each row with its four closest by character
# trigrams, and turns the similarity of two names into a rough probability of a match.

trigrams = TfidfVectorizer(analyzer="char", ngram_range=(3, 3)).fit_transform(catalog["name"])
candidates = np.unique(np.sort(np.c_[kneighbors_graph(trigrams, 4).nonzero()]), axis=0)
similarities = [
    SequenceMatcher(None, *name_pair).ratio()
    for name_pair in catalog["name"].to_numpy()[candidates]
]

output_directory = TemporaryDirectory()
path = Path(output_directory.name) / "pairs.csv"
pd.DataFrame(
    {
        "left": catalog.index[candidates[:, 0]],
        "right": catalog.index[candidates[:, 1]],
        "score": 1 / (1 + np.exp(30 * (0.8 - np.array(similarities)))),
    }
).to_csv(path, index=False, float_format="%.3f")

# %%
# From the file to cluster ids
# ----------------------------
#
# Read the ids as text, so that they keep their leading zeros and an id such as "NA" stays an id.
# A file from a spreadsheet may also need `sep=";"` and `decimal=","`. `ids` keeps the rows that are
# in no pair, and sets the order of the result.


def read_pairs(path, **csv_options):
    options = {"index_col": False, "skipinitialspace": True, **csv_options}
    header = [name.strip().lower() for name in pd.read_csv(path, nrows=0, **options)]
    if not {"left", "right", "score"} <= set(header):
        raise ValueError(
            f"Expected the columns left, right and score in {path}, got {header}. Pass sep= for "
            "another separator or skiprows= for lines above the header, or rename the columns."
        )
    table = pd.read_csv(path, dtype=str, keep_default_na=False, **options).set_axis(header, axis=1)
    table["score"] = table["score"].str.replace(csv_options.get("decimal", "."), ".")
    return table[(table != "").any(axis=1)]  # spreadsheets export empty rows


pairs = read_pairs(path)
output_directory.cleanup()
S, ids = similarity_from_pairs(pairs["left"], pairs["right"], pairs["score"], ids=catalog.index)

model = SDPCorrelationClustering("precomputed", threshold=0.5, random_state=0)
model.fit(S)
print(f"{len(ids):,} rows and {len(pairs):,} pairs give {model.n_clusters_:,} clusters.")
print(f"Unscored pairs count as {model.absent_:.3f}.")
print(model.certificate_)

# %%
# What to assume about pairs that were not scored
# -----------------------------------------------
#
# `absent` is the similarity of every pair that is not in the file. We know the true products here,
# so we can count the pairs of rows that each choice joins rightly and wrongly.


def compute_pairwise_scores(labels):
    (_, false_positives), (false_negatives, true_positives) = pair_confusion_matrix(product, labels)
    return {
        "precision": true_positives / (true_positives + false_positives),
        "recall": true_positives / (true_positives + false_negatives),
        "F1": 2 * true_positives / (2 * true_positives + false_positives + false_negatives),
    }


scores = {"connected components": compute_pairwise_scores(connected_components(S > 0.5)[1])}
for absent in ["unknown", "auto", 0.35, 0.25, 0.0]:
    labels = clone(model).set_params(absent=absent).fit_predict(S)
    scores[f"absent={absent!r}"] = compute_pairwise_scores(labels)
scores = pd.DataFrame(scores).T
print(scores.round(3))

_, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
bars = ax.barh(scores.index, scores["F1"], color=["tab:gray"] + ["tab:blue"] * (len(scores) - 1))
ax.bar_label(bars, fmt="%.3f", padding=3)
ax.set(xlabel="Pairwise F1", xlim=(0, 1.08), title="Finding the duplicates from the same scores")
ax.invert_yaxis()
ax.spines[["top", "right"]].set_visible(False)
plt.show()

# %%
# With `"unknown"`, only a scored non-match can undo a false match, and few are scored. The default,
# `"auto"`, makes an unscored pair a weak non-match, which is safe when the matcher skips many true
# pairs. This matcher scores nearly all of them, so a firmer value does better here. With 0, the
# larger groups start to split. If you have some true labels, compare values as above.

# %%
# What to review
# --------------
#
# A row's margin is how much the cost rises if it alone moves, so review the smallest first.

table = catalog.assign(cluster=model.labels_, margin=model.margins_.round(3)).rename_axis("id")
print(table.nsmallest(8, "margin"))

# %%
# `disagreements_` holds the scored pairs that the clustering overrules. A positive weight is a
# match that it separates, and a negative one a non-match that it joins.

overruled = model.disagreements_.tocoo()
overruled = pd.DataFrame(
    {"left": ids[overruled.row], "right": ids[overruled.col], "weight": overruled.data}
)
print(overruled.sort_values("weight", key=abs, ascending=False).head())

# %%
# Applying the review
# -------------------
#
# The true products stand in for a reviewer, who decides the scored pairs of the 200 rows with the
# smallest margins. Each row also comes from one of six suppliers, none of which lists a product
# twice. A tuple applies both kinds of `cannot_link`, and `init_labels` keeps the cluster numbers.

truth = pd.Series(product, catalog.index)
supplier = truth.groupby(truth).cumcount()
uncertain = table.nsmallest(200, "margin").index
reviewed = pairs[pairs["left"].isin(uncertain) | pairs["right"].isin(uncertain)]
is_match = truth[reviewed["left"]].to_numpy() == truth[reviewed["right"]].to_numpy()
confirmed, rejected = (
    links_from_pairs(decided["left"], decided["right"], ids)
    for decided in (reviewed[is_match], reviewed[~is_match])
)
model.fit(S, must_link=confirmed, cannot_link=(supplier, rejected), init_labels=table["cluster"])
print(model.certificate_)
print(f"F1 is now {compute_pairwise_scores(model.labels_)['F1']:.3f}.")
print(f"{np.mean(model.labels_ == table['cluster']):.1%} of the rows keep their cluster number.")

# %%
# Next week's records go the same way: add their pairs, and give them None in `init_labels`.
