"""Does the confidence follow the truth? The studies of docs/results/short-answers.md."""
