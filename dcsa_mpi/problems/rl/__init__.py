"""Decentralized Q-learning and TD learning."""
