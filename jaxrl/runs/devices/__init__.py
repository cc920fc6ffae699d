"""A run's compiled programs, and the devices that hold them."""
