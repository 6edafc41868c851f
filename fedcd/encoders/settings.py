"""The scenario's `encoder` section."""

from typing import Annotated, Literal

from pydantic import Field

from fedcd.data.split_settings import Count, Section

DEFAULT_ENCODERS = {
    "images": "vit_small_patch14_dinov2.lvd142m",
    "texts": "sentence-transformers/all-MiniLM-L6-v2",
}


class Encoder(Section):
    name: str | None = None
    """A timm model for images, or a sentence-transformers model for text."""
    weights: str | None = None
    """A file of timm weights to use in place of the published ones, or `random`."""
    size: Annotated[Count, Field(le=1024)] | None = None
    """The side of the input in pixels; by default the model's own, but at most 224."""
    views: Annotated[Count, Field(ge=2, le=1024)] | Literal["fresh"] = 8
    """Augmented views cached for each training image, or `fresh` to encode each anew."""
    bank: Literal["exact", "compact"] = "exact"
    """`compact` keeps a quarter of the bytes of each view."""
    precision: Literal["auto", "fp32", "bf16", "int8"] = "auto"
    """`auto` is bf16 where the hardware has it. `int8` encodes faster on x86 CPUs, and trains as `auto`."""

    def name_for(self, kind: str) -> str | None:
        """Features need no encoder."""
        return None if kind == "features" else self.name or DEFAULT_ENCODERS[kind]
