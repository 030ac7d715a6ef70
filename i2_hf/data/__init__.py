"""Files and Hub datasets -> questions; prompts; graders; CalibratedMath."""
