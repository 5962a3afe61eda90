"""
Verifying a certificate elsewhere
=================================

A certificate is one small file. Whoever has it and the data can check the claim without repeating
the search, and without trusting the program that made it.
"""

# %%
# The author fits, and saves the data and the certificate.
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris

from skcertclust import Certificate, CertificateDisplay, CertificateError, CertifiedKMeans

X = load_iris().data
temporary_directory = tempfile.TemporaryDirectory()
output_directory = Path(temporary_directory.name)
np.save(output_directory / "rows.npy", X)
CertifiedKMeans(5, random_state=0).fit(X).certificate_.save(output_directory / "certificate.npz")
print(f"The certificate takes {(output_directory / 'certificate.npz').stat().st_size:,} bytes.")

# %%
# The reader's program runs in a process of its own. ``load`` unpickles nothing, and ``max_work``
# refuses a proof that declares a long check.
verification_script = """
import numpy as np
from skcertclust import Certificate

certificate = Certificate.load("certificate.npz")
bound = certificate.verify(np.load("rows.npy"), max_work=60)
k = certificate.statement.n_clusters
print(f"These {k} clusters cost {certificate.objective:.4f}, and none cost under {bound:.4f}.")
"""
print(
    subprocess.check_output(
        [sys.executable, "-c", verification_script], cwd=output_directory, text=True
    )
)

# %%
# Change one measurement by a millimeter, and the check fails.
certificate = Certificate.load(output_directory / "certificate.npz")
temporary_directory.cleanup()
edited = X.copy()
edited[0, 0] += 0.1
try:
    certificate.verify(edited)
except CertificateError as error:
    print(textwrap.fill(str(error), 90))

# %%
# The file also keeps the history of the fit, which is a record and is not verified.
CertificateDisplay(certificate).plot()
plt.show()
