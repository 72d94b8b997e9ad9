import contextlib
import tracemalloc

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from pydantic import TypeAdapter

from esnfed_core.errors import Refusal
from esnfed_core.wire import Blob, Wire, WireArray
from esnfed_protocols import codec
from esnfed_protocols import messages as m
from esnfed_protocols.answer import decode_query
from support.fallible_sites import MOMENTS, Consortium

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


class Parcel(Wire):
    arrays: list[WireArray]
    blob: Blob = b""


PARCEL = TypeAdapter(Parcel)


def framed(fields, buffers=b""):
    outline = msgpack.packb(fields)
    head = len(outline).to_bytes(4, "little") + outline
    return head + bytes(-len(head) % 16) + buffers if buffers else head


def declared(dtype, shape, code=1):
    return {"arrays": [msgpack.ExtType(code, msgpack.packb((dtype, shape)))]}


any_array = arrays.arrays(
    st.sampled_from(["<f8", "<f4", "<i8", "<u4", "|u1", "|b1"]),
    arrays.array_shapes(min_dims=0, min_side=0),
    elements={"allow_nan": False, "allow_infinity": False},
)


@seeded
@given(st.lists(any_array, max_size=4), st.binary())
def test_arrays_come_back_as_they_went(originals, blob):
    originals = [array.T for array in originals]
    parcel = codec.decode(codec.encode(Parcel(arrays=originals, blob=blob)), PARCEL)
    assert parcel.blob == blob
    for original, decoded in zip(originals, parcel.arrays, strict=True):
        np.testing.assert_array_equal(decoded, original, strict=True)
        assert decoded.flags.aligned


def test_the_frame_that_the_bad_cases_vary_is_good():
    assert codec.decode(framed(declared("<f8", [1]), bytes(8)), PARCEL).arrays[0].tolist() == [0]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff\xff\xff\xff",
        framed(declared("<f8", [1 << 40]), bytes(8)),
        framed(declared("<f8", [1 << 63, 1 << 63]), bytes(8)),
        framed(declared("<f8", [-1]), bytes(8)),
        framed(declared("<f8", [1.0]), bytes(8)),
        framed(declared("<f8", [1] * 40), bytes(8)),
        framed(declared("|O", [1]), bytes(8)),
        framed(declared(">f8", [1]), bytes(8)),
        framed(declared("<f8", [1], code=2), bytes(8)),
        framed(declared("<f8", [1]), bytes(9)),
        framed(declared("<f8", [1]), np.array([np.nan]).tobytes()),
        framed({"arrays": [], "other": 1}),
        framed({"arrays": [[]] * (2 << 20)}),
        b"\x05\0\0\0\xdd\x7f\xff\xff\xff",  # a list said to hold two billion items
        (5000).to_bytes(4, "little") + b"\x91" * 5000,  # lists nested 5,000 deep
    ],
    ids=range(16),
)
def test_bad_bytes_are_refused_before_any_large_allocation(content):
    tracemalloc.start()
    try:
        with pytest.raises(codec.Malformed):
            codec.decode(content, PARCEL)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_an_oversized_message_is_neither_made_nor_read(monkeypatch):
    parcel = Parcel(arrays=[np.zeros(1000)])
    content = codec.encode(parcel)
    monkeypatch.setattr(codec, "MAX_MESSAGE_BYTES", 4000)
    for attempt in (lambda: codec.encode(parcel), lambda: codec.decode(content, PARCEL)):
        with pytest.raises(codec.Malformed, match="too large"):
            attempt()


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(len(content) + 1)
        content[at : at + rng.choice([0, 1, 1, 1, 1, 1, 40])] = rng.bytes(rng.choice([0, 1, 1, 1, 1, 1, 8]))
    return bytes(content)


def test_fuzzed_messages_are_read_or_refused(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.sum_once()
    corpus = [(decode_query, codec.encode(MOMENTS))]
    for _, request, reply in consortium.recording[::3]:
        corpus += [(m.unpack_request, m.pack(request)), (m.unpack_reply, reply)]
    rng, read = np.random.default_rng(0), 0
    for _ in range(400):
        for unpack, content in corpus:
            with contextlib.suppress(Refusal):
                unpack(mutated(content, rng))
                read += 1
    assert 0 < read < 400 * len(corpus) / 2


def test_a_site_answers_fuzzed_requests_without_a_fault(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.sum_once()
    requests = [m.pack(request) for name, request, _ in consortium.recording if name == "a"]
    rng = np.random.default_rng(1)
    for _ in range(50):
        for request in requests:
            outcome = m.unpack_reply(consortium.sites["a"].handle(mutated(request, rng))).outcome
            assert "unexpected" not in getattr(outcome, "reason", "")
            assert outcome.kind not in ("answered", "uploaded", "unmasked")
