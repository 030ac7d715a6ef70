"""Save a probe with its tokenizer and card, load them again, and publish them on the Hub."""
