"""Evaluation on a real robot: a protocol, a blinded sheet, its scores, and the comparison."""
