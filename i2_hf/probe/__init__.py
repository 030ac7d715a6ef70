"""Features -> confidence. Nothing here needs a language model."""
