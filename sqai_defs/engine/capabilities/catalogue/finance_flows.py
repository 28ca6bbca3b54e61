"""Discounted cash flows."""

from sqai_defs.engine.capabilities.declare import exact
from sqai_defs.engine.capabilities.kinds import Numbers, Rate


@exact(0.1, [-1000, 300, 420, 560, 680], ordered=True)
def npv(rate: Rate, cash_flows: Numbers) -> float:
    """Net present value of one cash flow a period, the first at t = 0 and so not discounted."""
    value = 0.0
    for flow in reversed(cash_flows.tolist()):
        value = flow + value / (1 + rate)
    return value
