"""Protocols, metrics, experiments, reports and the demo."""
