"""
Pipelines and grid search
=========================

Search cheaply with ``effort=0``, under a scorer that does not just reward more clusters. Then prove
only the best model.
"""

# %%
# The default score is minus the held-out inertia, which falls as k grows whatever the data. The
# silhouette of the held-out rows has no such drift. It is taken in the standardized space of all
# features, so that pipelines which keep different numbers of components can be compared.
import matplotlib.pyplot as plt
import pandas as pd
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from skcertclust import CertifiedKMeans


def score_silhouette(pipeline, X, y=None):
    return silhouette_score(pipeline["scale"].transform(X), pipeline.predict(X))


def score_default(pipeline, X, y=None):
    return pipeline.score(X)


X = load_wine().data
pipeline = Pipeline(
    [
        ("scale", StandardScaler()),
        ("pca", PCA()),
        ("kmeans", CertifiedKMeans(effort=0, n_init=5, random_state=0)),
    ]
)
search = GridSearchCV(
    pipeline,
    {"pca__n_components": [2, 6], "kmeans__n_clusters": range(2, 9)},
    scoring={"silhouette": score_silhouette, "default": score_default},
    refit="silhouette",
    cv=KFold(4, shuffle=True, random_state=0),
).fit(X)
print(search.best_params_)

results = pd.DataFrame(search.cv_results_)
_, axes = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
for n_components, rows in results.groupby("param_pca__n_components"):
    for ax, scorer in zip(axes, ("default", "silhouette")):
        scores = rows[f"mean_test_{scorer}"]
        ax.plot(rows.param_kmeans__n_clusters, scores, "o-", label=f"{n_components} components")
        ax.set(xlabel="Number of clusters", ylabel=f"Held-out {scorer} score")
        ax.legend()
plt.show()

# %%
# The search's own refit has only the cheapest bound. A second fit spends the effort. Its
# certificate is about the rows that reached the last step, so transform them before ``verify``.
print("effort=0:   ", search.best_estimator_[-1].certificate_)
best_model = clone(search.best_estimator_).set_params(kmeans__effort="auto").fit(X)
print("effort=auto:", best_model[-1].certificate_)
print(f"Verified bound: {best_model[-1].certificate_.verify(best_model[:-1].transform(X)):.3f}")
