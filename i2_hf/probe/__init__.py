"""Features -> confidence. Nothing here needs a language model."""

import transformers  # noqa: F401  # First, for the hook in `i2_hf/__init__.py`.
