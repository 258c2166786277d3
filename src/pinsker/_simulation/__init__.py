"""Monte Carlo studies of rules."""

from pinsker._simulation.differentiable import simulate_risk
from pinsker._simulation.driver import Interrupted
from pinsker._simulation.run import simulate
from pinsker._simulation.study import Study

__all__ = ["Interrupted", "Study", "simulate", "simulate_risk"]
