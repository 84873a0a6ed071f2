"""The most that a file may ask us to hold. Each is checked before any data is read."""

CHECKPOINT_BYTES = 64 * 2**30
INPUT_BYTES = 16 * 2**30
CSV_BYTES = 512 * 2**20
MANIFEST_BYTES = 64 * 2**20
IMAGE_PIXELS = 64 * 2**20

RESIDENT_BYTES = 2**30
"""A history whose other checkpoints take more is read from its source as it is needed."""


def require(size: int, limit: int, what: object, unit: str = "bytes") -> None:
    if size > limit:
        raise ValueError(f"{what} has {size:,} {unit}, and the limit is {limit:,}.")
