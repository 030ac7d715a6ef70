"""Answers -> labels."""
