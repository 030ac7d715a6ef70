"""Questions -> answers with a confidence: the parts that `modeling.py` wires together."""
