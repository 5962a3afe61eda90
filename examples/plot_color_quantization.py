"""
The best palette for a photograph
=================================

Choosing k colors to minimize the squared error of an image is k-means on its pixels. With three
features, the bound comes close even for tens of thousands of rows, and it caps the quality that any
palette of that size can reach.

The photograph ships with scikit-learn. It is by `vultilion
<https://www.flickr.com/photos/vultilion/6056698931/>`_, under `CC BY 2.0
<https://creativecommons.org/licenses/by/2.0/>`_, and is shown here reduced and recolored.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_sample_image

from skcertclust import CertifiedKMeans

image = load_sample_image("flower.jpg")[::3, ::3]
pixels = image.reshape(-1, 3) / 255
baseline = KMeans(8, random_state=0).fit(pixels)
certified = CertifiedKMeans(8, gap_tol=1e-3, random_state=0).fit(pixels)
print(certified.certificate_)


def compute_psnr(squared_error):
    return -10 * np.log10(squared_error / pixels.size)


print(f"No 8 colors give a PSNR above {compute_psnr(certified.certificate_.lower_bound):.3f} dB.")

_, axes = plt.subplots(1, 3, figsize=(9, 2.5), layout="constrained")
axes[0].imshow(image)
axes[0].set_title(f"Original: {len(np.unique(pixels, axis=0)):,} colors")
for ax, model in zip(axes[1:], (baseline, certified)):
    ax.imshow(model.cluster_centers_[model.labels_].reshape(image.shape).clip(0, 1))
    ax.set_title(f"{type(model).__name__}: {compute_psnr(model.inertia_):.3f} dB")
for ax in axes:
    ax.set_axis_off()
plt.show()
