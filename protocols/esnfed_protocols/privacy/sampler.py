"""Exact discrete Gaussian noise from the operating system's generator. Nothing can seed it.

Floating-point samplers leave gaps in their low bits that give the true value away, so this one only ever
compares whole numbers. It writes |y| = σ·(k + x), with k whole and x in [0, 1), and accepts by the factors
of exp(−y²/2σ²) = exp(−k/2) · exp(−k(k − 1)/2) · exp(−x)^k · exp(−x²/2).
"""

import os

import numpy as np
from numba import int64

from esnfed_core.arrays import Integers
from esnfed_core.reservoir.compiler import allocating_helper, compiled, reads, writes

# One draw takes about 22 words.
_WORDS_PER_DRAW = 24
_MOST_WORDS = 1 << 18


def discrete_gaussian(sigma: int, count: int) -> Integers:
    """Whole numbers y, each with probability proportional to exp(−y²/2σ²). σ is from 1 to 2⁵⁶."""
    draws, done = np.empty(count, np.int64), 0
    words = np.empty(0, np.int64)
    while done < count:
        fresh = os.urandom(8 * min(_WORDS_PER_DRAW * (count - done) + 256, _MOST_WORDS))
        words = np.concatenate([words, np.frombuffer(fresh, np.int64)])
        drawn, used = _draw(words, sigma, draws[done:])
        # A draw that ran out of words is replayed with more. Dropping it would favour quick draws.
        done, words = done + drawn, words[used:]
    return draws


@allocating_helper
def _below(bound: int, words: Integers, cursor: Integers) -> int:
    """Uniform in [0, bound). Once the words run out it is the top value, which ends every loop."""
    mask = bound - 1
    for shift in (1, 2, 4, 8, 16, 32):
        mask |= mask >> shift
    while cursor[0] < len(words):
        value = int(words[cursor[0]] & mask)
        cursor[0] += 1
        if value < bound:
            return value
    cursor[0] = len(words) + 1
    return bound - 1


@allocating_helper
def _decays(top: int, bottom: int, power: int, divisor: int, words: Integers, cursor: Integers) -> bool:
    """True with probability exp(−γ), where γ = (top / bottom)^power / divisor is at most 1.

    Trial n succeeds with probability γ/n. The first failure comes at an odd n with probability exp(−γ).
    """
    trial = 1
    while True:
        success = divisor * trial == 1 or _below(divisor * trial, words, cursor) == 0
        for _ in range(power):
            success = success and _below(bottom, words, cursor) < top
        if not success:
            return trial % 2 == 1
        trial += 1


@compiled(reads(int64), int64, writes(int64))
def _draw(words: Integers, sigma: int, draws: Integers) -> tuple[int, int]:
    """Fills `draws` until the words run out. Returns how many draws, and how many words they took."""
    cursor = np.zeros(1, np.int64)
    done, used = 0, 0
    while done < len(draws):
        whole = 0
        while cursor[0] <= len(words) and _decays(1, 1, 0, 2, words, cursor):
            whole += 1
        accepted = True
        for _ in range(whole * (whole - 1)):
            accepted = accepted and _decays(1, 1, 0, 2, words, cursor)
        rest = _below(sigma, words, cursor)
        for _ in range(whole):
            accepted = accepted and _decays(rest, sigma, 1, 1, words, cursor)
        accepted = accepted and _decays(rest, sigma, 2, 2, words, cursor)
        size, sign = whole * sigma + rest, 2 * _below(2, words, cursor) - 1
        if cursor[0] > len(words):
            break
        used = cursor[0]
        # Zero would otherwise come up under both signs.
        if accepted and (size > 0 or sign > 0):
            draws[done] = sign * size
            done += 1
    return done, used
