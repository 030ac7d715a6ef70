"""`i2-hf serve`: OpenAI's chat protocol, with a confidence for each answer."""
