"""What is on disk or on the Hub: a probe's folder, and the cache of states."""

import transformers  # noqa: F401  # First, for the hook in `i2_hf/__init__.py`.
