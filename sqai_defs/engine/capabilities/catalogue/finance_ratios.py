"""Margins, returns and other ratios from a company's accounts. All are fractions, not percentages."""

from typing import NamedTuple

from sqai_defs.engine.capabilities.arithmetic import ratio, total
from sqai_defs.engine.capabilities.declare import exact
from sqai_defs.engine.capabilities.kinds import NonNegative, Numbers, Positive, Probability, Rate
from sqai_defs.engine.capabilities.refusals import require_defined
from sqai_defs.engine.capabilities.rounding import net


@exact(1000, 600)
def margin(revenue: float, cost: float) -> float:
    """Profit as a fraction of revenue: gross, operating or net, by which costs are given."""
    return ratio(revenue - cost, revenue, "revenue")


@exact(150, 100)
def markup(price: float, cost: float) -> float:
    """Profit as a fraction of cost."""
    return ratio(price - cost, cost, "cost")


@exact(1300, 1000)
def roi(proceeds: float, cost: Positive) -> float:
    """Return on investment: total proceeds less cost, as a fraction of cost."""
    return (proceeds - cost) / cost


@exact(50000, 25, 15)
def break_even_units(fixed_costs: NonNegative, price: Positive, variable_cost: NonNegative) -> float:
    """Units that must be sold to cover fixed costs, unrounded."""
    require_defined(price > variable_cost, "`price` must be above `variable_cost`, or no volume breaks even.")
    return fixed_costs / (price - variable_cost)


@exact(1000, 400, 350)
def operating_leverage(revenue: float, variable_costs: float, fixed_costs: float) -> float:
    """Contribution over operating profit: the percentage that profit moves when sales move by one percent."""
    require_defined(net([revenue, -variable_costs, -fixed_costs]), "It is undefined because operating profit is zero.")
    return (revenue - variable_costs) / (revenue - variable_costs - fixed_costs)


@exact(600, 400, 0.1, 0.05, 0.25)
def wacc(
    equity: NonNegative, debt: NonNegative, cost_of_equity: Rate, cost_of_debt: Rate, tax_rate: Probability = 0
) -> float:
    """Weighted average cost of capital, with interest deductible from tax."""
    return ratio(equity * cost_of_equity + debt * cost_of_debt * (1 - tax_rate), equity + debt, "total capital")


@exact(0.03, 1.2, 0.08)
def capm(risk_free: Rate, beta: float, market_return: Rate) -> float:
    """Expected return under the capital asset pricing model."""
    return risk_free + beta * (market_return - risk_free)


@exact(1.2, 0.5, 0.25)
def unlevered_beta(beta: float, debt_to_equity: NonNegative, tax_rate: Probability = 0) -> float:
    """Equity beta with the effect of debt removed, by Hamada's equation."""
    return beta / (1 + (1 - tax_rate) * debt_to_equity)


class Liquidity(NamedTuple):
    current_ratio: float
    quick_ratio: float
    working_capital: float


@exact(500, 250, 100)
def liquidity_ratios(current_assets: NonNegative, current_liabilities: Positive, inventory: NonNegative) -> Liquidity:
    """Current ratio, quick ratio (without inventory) and working capital."""
    quick = (current_assets - inventory) / current_liabilities
    return Liquidity(current_assets / current_liabilities, quick, current_assets - current_liabilities)


class Leverage(NamedTuple):
    debt_to_equity: float
    debt_to_capital: float
    interest_coverage: float


@exact(400, 600, 150, 20)
def leverage_ratios(debt: NonNegative, equity: Positive, ebit: float, interest: Positive) -> Leverage:
    """Debt to equity, debt to capital, and interest coverage."""
    return Leverage(debt / equity, debt / (debt + equity), ebit / interest)


class DuPont(NamedTuple):
    net_margin: float
    asset_turnover: float
    equity_multiplier: float
    return_on_assets: float
    return_on_equity: float


@exact(120, 1000, 2000, 800)
def dupont(net_income: float, revenue: Positive, assets: Positive, equity: Positive) -> DuPont:
    """Return on equity and on assets, split into margin, turnover and leverage."""
    return DuPont(net_income / revenue, revenue / assets, assets / equity, net_income / assets, net_income / equity)


@exact(150, 0.25, 900)
def roic(ebit: float, tax_rate: Probability, invested_capital: Positive) -> float:
    """Return on invested capital: operating profit after tax over the capital employed."""
    return ebit * (1 - tax_rate) / invested_capital


@exact(150, 0.25, 40, 60, 10)
def free_cash_flow(
    ebit: float, tax_rate: Probability, depreciation: float, capex: float, working_capital_increase: float = 0
) -> float:
    """Unlevered free cash flow: operating profit after tax, plus depreciation, less investment."""
    return ebit * (1 - tax_rate) + depreciation - capex - working_capital_increase


class CashCycle(NamedTuple):
    days_sales_outstanding: float
    days_inventory: float
    days_payable: float
    cycle: float


@exact(120, 90, 60, 1460, 730)
def cash_conversion_cycle(
    receivables: NonNegative,
    inventory: NonNegative,
    payables: NonNegative,
    revenue: Positive,
    cost_of_goods: Positive,
    days: Positive = 365,
) -> CashCycle:
    """Days of sales outstanding, of inventory and of payables, and the days that cash is tied up."""
    sales, stock, owed = days * receivables / revenue, days * inventory / cost_of_goods, days * payables / cost_of_goods
    return CashCycle(sales, stock, owed, sales + stock - owed)


@exact(200, 300, 150, 1200, 1500, 1000, 600)
def altman_z(
    working_capital: float,
    retained_earnings: float,
    ebit: float,
    market_equity: NonNegative,
    revenue: NonNegative,
    assets: Positive,
    liabilities: Positive,
) -> float:
    """Altman's bankruptcy score for listed manufacturers: below 1.81 is distress, above 2.99 safe."""
    return (
        1.2 * working_capital + 1.4 * retained_earnings + 3.3 * ebit + revenue
    ) / assets + 0.6 * market_equity / liabilities


@exact(10, 12, 500, 420)
def price_elasticity(
    old_price: Positive, new_price: Positive, old_quantity: Positive, new_quantity: NonNegative
) -> float:
    """Arc elasticity of demand, by the midpoint formula."""
    price_change = (new_price - old_price) / (new_price + old_price)
    return ratio((new_quantity - old_quantity) / (new_quantity + old_quantity), price_change, "the price change")


class Bridge(NamedTuple):
    price: float
    volume: float
    mix: float
    total: float


@exact([10, 20], [100, 50], [11, 19], [90, 80])
def price_volume_mix(
    old_prices: Numbers, old_quantities: Numbers, new_prices: Numbers, new_quantities: Numbers
) -> Bridge:
    """Splits a change in revenue over products into price (at new quantities), volume (at the old mix) and mix."""
    old, at_old_prices = total(old_prices * old_quantities), total(old_prices * new_quantities)
    volume = old * (ratio(total(new_quantities), net(old_quantities), "the old quantity") - 1)
    new = total(new_prices * new_quantities)
    return Bridge(new - at_old_prices, volume, at_old_prices - old - volume, new - old)
