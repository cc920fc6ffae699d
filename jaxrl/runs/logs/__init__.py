"""What a run writes for people to read: tables, curves and video."""
