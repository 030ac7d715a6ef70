"""A question -> token ids; an answer -> its content tokens and sentences."""
