"""Token ids -> traces: loading a language model, its taps, decoding and replay."""
