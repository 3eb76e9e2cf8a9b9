"""Reinforcement-learning problems, to pass to `dcsa.solve` in place of an agent function."""

from .problems.rl.gym import GymLearning
from .problems.rl.mdp import Mdp
from .problems.rl.q_learning import QLearning
from .problems.rl.td_learning import TdLearning

__all__ = ["GymLearning", "Mdp", "QLearning", "TdLearning"]
