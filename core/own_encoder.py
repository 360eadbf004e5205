"""A user's own module, in place of Rollick's encoders."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from .encoders import IndexEncoder
from .errors import RefusedError
from .imports import load
from .types import Field


class OwnEncoder(nn.Module):
    """It gets floats: one tensor, or a dict of them if the observation has several parts.

    Indices are one-hot, pictures are channels-first, and those of bytes run from 0 to 1.
    """

    def __init__(self, reference: str, fields: dict[str, Field]) -> None:
        super().__init__()
        self._fields = fields
        self.one_hot = nn.ModuleList(
            IndexEncoder(field, digits=False) if field.categories else nn.Identity()
            for field in fields.values()
        )
        blank = {name: _blank(field) for name, field in fields.items()}
        seen = self.read(blank)
        boxes = [spaces.Box(-np.inf, np.inf, tuple(x.shape[1:])) for x in seen]
        space = spaces.Dict(list(zip(fields, boxes, strict=True))) if len(boxes) > 1 else boxes[0]
        factory = load(reference)
        self.module = factory(space) if _needs_an_argument(factory) else factory()
        if not isinstance(self.module, nn.Module):
            raise RefusedError(f"{reference} gave {self.module!r}, which is no torch.nn.Module")
        with torch.no_grad():
            self.width: int = self.eval()(seen).shape[1]
        self.train()

    def read(self, observation: dict[str, Tensor]) -> list[Tensor]:
        seen = []
        for (name, field), encoder in zip(self._fields.items(), self.one_hot, strict=True):
            raw = observation[name]
            if isinstance(encoder, IndexEncoder):
                seen.append(encoder.read(raw, torch.float32))
            else:
                seen.append(raw.float() / (255 if field.dtype == "uint8" else 1))
        return seen

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        whole = dict(zip(self._fields, inputs, strict=True)) if len(inputs) > 1 else inputs[0]
        features: Tensor = self.module(whole)
        return features.flatten(1)


def _blank(field: Field) -> Tensor:
    stack = (field.stack,) if field.stack else ()
    return torch.from_numpy(np.zeros((2, *stack, *field.shape), field.dtype))


def _needs_an_argument(factory: Any) -> bool:
    try:
        inspect.signature(factory).bind()
    except TypeError:
        return True
    return False
