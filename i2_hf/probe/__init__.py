"""Features -> logit: encoders, head, losses."""
