"""What a probe reads: traces, spans and their pooling."""
