"""Files and Hub datasets -> examples. Nothing slow is imported until a source needs it."""
