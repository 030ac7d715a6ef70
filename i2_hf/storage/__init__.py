"""A probe's folder: the names of its files, reading its scorer, and what must never be overwritten."""
