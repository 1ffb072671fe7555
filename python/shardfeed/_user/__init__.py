"""Runs the user's callables: for each sample, for each batch, and on the device. Nothing here moves the position."""
