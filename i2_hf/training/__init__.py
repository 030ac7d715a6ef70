"""Collecting states, their cache, and the Trainer."""
