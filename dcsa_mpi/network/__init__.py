"""Graphs, mixing weights and the placement of agents on ranks."""
