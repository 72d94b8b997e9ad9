"""Symmetric matrices as their upper triangles, which is half as much to mask and send."""

import math

import numpy as np

from esnfed_core.arrays import Flags, Floats


def to_triangles(matrices: Floats) -> Floats:
    width = matrices.shape[-1]
    return matrices.reshape(*matrices.shape[:-2], -1).take(
        np.flatnonzero(_upper(width)), axis=-1, mode="clip"
    )


def from_triangles(triangles: Floats) -> Floats:
    width = math.isqrt(2 * triangles.shape[-1])
    upper = _upper(width)
    matrices = np.empty((*triangles.shape[:-1], width, width))
    flat = triangles.reshape(-1, triangles.shape[-1])
    for matrix, triangle in zip(matrices.reshape(-1, width, width), flat, strict=True):
        matrix[upper] = matrix.T[upper] = triangle
    return matrices


def _upper(width: int) -> Flags:
    return ~np.tri(width, k=-1, dtype=np.bool_)
