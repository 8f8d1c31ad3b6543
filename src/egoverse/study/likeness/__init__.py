"""How alike episodes are: choosing human hours for a robot, and maps of their features."""
