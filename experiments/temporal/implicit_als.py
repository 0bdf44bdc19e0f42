"""Runs in the peers' environment: fits implicit's ALS with each of several settings.

Usage: implicit_als.py MATRIX.npz SETTINGS_JSON OUTPUT.npz
"""

import json
import sys

import numpy as np
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix, load_npz

if __name__ == "__main__":
    matrix_path, settings_json, output_path = sys.argv[1:]
    matrix = csr_matrix(load_npz(matrix_path))
    factors = {}
    for index, settings in enumerate(json.loads(settings_json)):
        model = AlternatingLeastSquares(**settings, iterations=10, num_threads=1, random_state=0)
        model.fit(matrix, show_progress=False)
        factors[f"users_{index}"] = model.user_factors
        factors[f"items_{index}"] = model.item_factors
    np.savez(output_path, **factors)
