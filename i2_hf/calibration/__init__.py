"""Logit -> probability -> answer or abstain."""
