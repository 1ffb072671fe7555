"""shardfeed beside its peers and the physical limits. `make bench` runs it."""
