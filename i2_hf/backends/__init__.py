"""Token ids -> traces: loading a language model, its taps, decoding and replay."""

import transformers  # noqa: F401  # First, for the hook in `i2_hf/__init__.py`.
