"""A trained probe on a data source: a confidence for each row, or figures on how good it is."""
