"""Cluster the iris flowers, prove that no clustering is better, and check the proof."""

from sklearn.datasets import load_iris

from skcertclust import CertifiedKMeans

X = load_iris().data
model = CertifiedKMeans(n_clusters=3, random_state=0).fit(X)
print(model.certificate_)
print(f"Checked again: no three clusters cost less than {model.certificate_.verify(X):.4f}.")
