"""Does the evidence say so? A reader takes in the evidence once, and is then asked about each claim."""
