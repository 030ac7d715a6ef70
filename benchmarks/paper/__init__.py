"""The studies of the InternalInspector paper, and ours beside them. See docs/paper.md."""
