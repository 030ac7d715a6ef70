"""The probe inside vLLM. Its workers sum the states, and our own process turns them into answers."""
