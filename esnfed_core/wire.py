"""The base of everything that crosses the network, and the array types that it may hold."""

from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, PlainValidator

from esnfed_core.arrays import Floats

# The context in which a model is dumped for the network.
SENDING = "sending"


class Wire(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def _finite_array(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiub":
        raise ValueError("expected an array of numbers")
    if value.dtype.kind == "f" and not np.isfinite(value).all():
        raise ValueError("an array holds NaN or infinity")
    return value


def _finite_floats(value: Any) -> Any:
    if _finite_array(value).dtype != np.float64:
        raise ValueError("expected an array of float64")
    return value


WireArray = Annotated[np.ndarray[Any, Any], PlainValidator(_finite_array)]
WireFloats = Annotated[Floats, PlainValidator(_finite_floats)]
# Bytes of any length: they travel as a buffer, outside the outline.
Blob = Annotated[
    bytes,
    BeforeValidator(lambda value: value.tobytes() if isinstance(value, np.ndarray) else value),
    PlainSerializer(lambda value: np.frombuffer(value, np.uint8), return_type=Any),
]
