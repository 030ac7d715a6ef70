"""Questions -> labelled answers whose states are cached on disk."""
