"""Atomic writes, the processes of a launch, and progress bars."""
