"""Faster on a CPU: prediction in integers that need no calibration, and convolution by tiles."""
