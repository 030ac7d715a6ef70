"""A question -> token ids."""
