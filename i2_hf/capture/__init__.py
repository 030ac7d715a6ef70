"""Language model -> features: where to hook, which tokens to read, and their statistics."""
