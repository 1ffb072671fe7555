"""Adapters for frameworks that would otherwise shard a Loader again. Each module imports its framework."""
