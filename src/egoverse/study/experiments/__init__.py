"""Experiments: a design of training mixtures, each trained and scored over several seeds."""
