"""
Representative documents
========================

Which ten documents best stand for a collection? k-medoids picks those that leave every other
document as close as possible to one of them, and the certificate shows that no other ten do better.
"""

# %%
# The documents are the descriptions of scikit-learn's estimators, as TF-IDF vectors.
import matplotlib.pyplot as plt
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils import all_estimators

from skcertclust import CertifiedKMedoids, certify_kmedoids

texts = {name: estimator.__doc__.split("Parameters")[0] for name, estimator in all_estimators()}
names = np.array(list(texts))
vectors = TfidfVectorizer(stop_words="english", min_df=2).fit_transform(texts.values())
model = CertifiedKMedoids(10, metric="cosine", random_state=0).fit(vectors)
print(model.certificate_.statement, model.certificate_, sep="\n")

# %%
# A medoid is a real document, so it can name its cluster. ``transform`` ranks the other members.
distances = model.transform(vectors)
for label, medoid in enumerate(model.medoid_indices_):
    members = np.flatnonzero(model.labels_ == label)
    nearest = members[np.argsort(distances[members, label])]
    print(f"{names[medoid]}: {', '.join(names[nearest[nearest != medoid][:3]])}")

sizes = np.bincount(model.labels_)
order = np.argsort(sizes)
_, ax = plt.subplots(figsize=(7, 3.8), layout="constrained")
ax.barh(names[model.medoid_indices_[order]], sizes[order])
ax.set(xlabel="Documents that it represents", title="The ten medoids")
plt.show()

# %%
# A choice from anywhere else can be measured against the optimum, here the ten longest documents.
longest = np.argsort([len(text) for text in texts.values()])[-10:]
print(certify_kmedoids(vectors, longest, metric="cosine", random_state=0))
