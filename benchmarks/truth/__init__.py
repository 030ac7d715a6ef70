"""Does the confidence follow the truth? The studies of docs/results/truth.md."""
