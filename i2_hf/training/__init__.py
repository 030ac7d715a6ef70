"""The Trainer, and what is fitted after it: the calibration and the threshold."""
