"""Questions -> answers with a confidence: the parts that `modeling.py` wires together."""

import transformers  # noqa: F401  # First, for the hook in `i2_hf/__init__.py`.
