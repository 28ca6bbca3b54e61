"""Random tables and queries, and their answers worked out in plain Python with fractions."""

import operator
import statistics
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

TYPES = {
    "word": "string?",
    "flag": "boolean?",
    "small": "integer?",
    "big": "integer?",
    "money": "decimal(12,2)?",
    "wide": "decimal(33,10)?",
    "price": "number?",
    "wild": "number?",
    "day": "date?",
    "moment": "timestamp?",
}
NUMERIC = ("small", "big", "money", "wide", "price", "wild")
ZONES = ("UTC", "Europe/Rome", "Asia/Kathmandu", "America/Sao_Paulo")
WORDS = ("", "a", "A", "ab", "b'; --", '"', "%", "_", "é", "\0x", "😀", "\uff5e", " a")
COMPARE = {
    "eq": operator.eq,
    "ne": operator.ne,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}


def random_value(random, field, reach=12):
    match field:
        case "word":
            return random.choice(WORDS)
        case "flag":
            return random.random() < 0.5
        case "small":
            return random.randint(-3, 6)
        case "big":
            return random.choice([2**63 - 1, -(2**63), 2**53 + 1, random.randint(-(2**63), 2**63 - 1)])
        case "money":
            return Decimal(f"{random.randint(-9999, 99999)}e-2")
        case "wide":
            return Decimal(f"{random.randint(-(10**33) + 1, 10**33 - 1)}e-10")
        case "price":
            return round(random.uniform(-50, 900), 2) + 0.0
        case "wild":
            return random.uniform(-1, 1) * 10.0 ** random.randint(-reach, min(reach, 140)) + 0.0
        case "day":
            return date(2018, 9, 20) + timedelta(days=random.randint(0, 200))
    around = random.choice(
        [datetime(2018, 10, 28, tzinfo=UTC), datetime(2018, 11, 4, tzinfo=UTC), datetime(2019, 1, 1, tzinfo=UTC)]
    )
    return around + timedelta(minutes=random.randint(-300, 300), microseconds=random.choice([0, 0, 1000, 7]))


def random_rows(random, count):
    reach = random.choice([0, 3, 12, 320])
    return [[None if random.random() < 0.1 else random_value(random, f, reach) for f in TYPES] for _ in range(count)]


def spelt(value):
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%dT%H:%M:%S.%f").removesuffix("000") + "Z"
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return format(value, "f")
    return str(value) if type(value) is int and abs(value) >= 2**53 else value


def random_filter(random, rows, fields, depth=0):
    """A request's filter, and a function from a row to True, False or None."""
    if depth < 3 and random.random() < 0.35:
        how = random.choice(["all", "any", "not", "conditions"])
        parts = [
            random_filter(random, rows, fields, depth + 1) for _ in range(1 if how == "not" else random.randint(0, 3))
        ]
        if how == "not":
            return {"not": parts[0][0]}, lambda row: {True: False, False: True, None: None}[parts[0][1](row)]
        order = [True, None, False] if how == "any" else [False, None, True]
        return {how: [part for part, _ in parts]}, lambda row: min(
            (test(row) for _, test in parts), key=order.index, default=order[-1]
        )
    column = random.choice(list(fields))
    kind = fields[column]
    seen = [row[column] for row in rows if row[column] is not None]

    def operand():
        if seen and (random.random() < 0.7 or kind not in TYPES):
            return random.choice(seen)
        if kind in ("small", "big", "money", "wide") and random.random() < 0.6:
            return Decimal(random.choice(["2.5", "-0.005", "10.125", "1e40", "-1e40", "9223372036854775808"]))
        return random_value(random, kind) if kind in TYPES else "a"

    ops = ["eq", "ne", "in", "not_in", "is_null", "is_not_null"]
    ops += ["gt", "gte", "lt", "lte", "between"] * (kind != "flag") + ["starts_with", "contains"] * (kind == "word")
    op = random.choice(ops)
    if op in ("is_null", "is_not_null"):
        return {"column": column, "op": op}, lambda row: (row[column] is None) == (op == "is_null")
    listed = [operand() for _ in range(random.choice([0, 1, 3, 40]) if op in ("in", "not_in") else 2)]
    holds = {
        "in": lambda cell: cell in listed,
        "not_in": lambda cell: cell not in listed,
        "between": lambda cell: listed[0] <= cell <= listed[1],
        "starts_with": lambda cell: cell.startswith(listed[0]),
        "contains": lambda cell: listed[0] in cell,
    }.get(op, lambda cell: COMPARE[op](cell, listed[0]))
    written = list(map(spelt, listed))
    operands = {"values": written} if op in ("in", "not_in") else {"value": written if op == "between" else written[0]}
    return {"column": column, "op": op, **operands}, lambda row: None if row[column] is None else holds(row[column])


def bucketed(value, bucket, zone):
    if value is None or bucket is None:
        return value
    if isinstance(value, datetime):
        local = value.astimezone(ZoneInfo(zone))
        if bucket == "hour":
            return value - timedelta(minutes=local.minute, seconds=local.second, microseconds=local.microsecond)
        value = local.date()
    month = {"month": value.month, "quarter": (value.month - 1) // 3 * 3 + 1, "year": 1}.get(bucket)
    return date(value.year, month, 1) if month else value - timedelta(days=value.weekday() * (bucket == "week"))


def aggregate(aggregation, values, q=0.5):
    values = sorted(value for value in values if value is not None)
    if aggregation in ("count", "count_distinct"):
        return len(values if aggregation == "count" else set(values))
    if len(values) < (2 if aggregation in ("stddev", "variance") else 1):
        return None
    if aggregation in ("min", "max"):
        return values[-(aggregation == "max")]
    exact = list(map(Fraction, values))
    if aggregation == "sum" and isinstance(values[0], Decimal):
        exponent = values[0].as_tuple().exponent
        return Decimal(f"{sum(exact) * 10**-exponent}e{exponent}")
    if aggregation == "sum":
        return type(values[0])(sum(exact))
    if aggregation in ("median", "quantile"):
        rank, share = divmod((len(exact) - 1) * Fraction(str(q)), 1)
        return float(exact[rank] + share * (exact[rank + 1] - exact[rank]) if share else exact[rank])
    return float(
        {"avg": statistics.mean, "stddev": statistics.stdev, "variance": statistics.variance}[aggregation](exact)
    )


def _random_groups(random, rows, fields, request):
    zone = request["timezone"] = random.choice(ZONES)
    keys = request["group_by"] = []
    for field in random.sample([f for f in fields if f not in ("big", "wide", "wild")], random.choice([0, 1, 1, 2])):
        buckets = ["day", "week", "month", "quarter", "year"] + ["hour", "hour"] * (field == "moment")
        keys.append({"field": field, "bucket": random.choice([None, *buckets]) if field in ("day", "moment") else None})
    metrics = request["metrics"] = []
    kinds = {key["field"]: fields[key["field"]] for key in keys if not key["bucket"]}
    for place in range(random.randint(1, 3)):
        field = random.choice([*NUMERIC, *TYPES])
        choices = ["count", "count_distinct", "min", "max"]
        choices += ["sum", "avg", "median", "quantile", "stddev", "variance"] * 2 * (field in NUMERIC)
        how = random.choice(choices)
        metrics.append({"field": field, "aggregation": how, "as": f"m{place}"})
        if how == "quantile":
            metrics[-1]["q"] = random.choice([0, 0.1, 0.25, 0.5, 0.95, 1])
        keeps_type = how in ("min", "max", "sum")
        kinds[f"m{place}"] = field if keeps_type else "small" if how.startswith("count") else "price"
    groups = {} if keys else {(): []}
    for row in rows:
        groups.setdefault(tuple(bucketed(row[k["field"]], k["bucket"], zone) for k in keys), []).append(row)
    names = [key["field"] for key in keys]
    result = [
        dict(zip(names, key, strict=True))
        | {m["as"]: aggregate(m["aggregation"], [row[m["field"]] for row in group], m.get("q", 0.5)) for m in metrics}
        for key, group in groups.items()
    ]
    if random.random() < 0.3:
        request["having"], holds = random_filter(random, result, {n: k for n, k in kinds.items() if k in TYPES}, 2)
        result = list(filter(holds, result))
    return result, names, names + [metric["as"] for metric in metrics]


def random_query(random, source, rows):
    """A request over `rows`, which are dicts, with the rows and the `total_rows` that it must give."""
    fields = {field: field for field in (rows[0] if rows else TYPES)}
    request = {"kind": "query", "source_name": source}
    if random.random() < 0.7:
        request["filter"], holds = random_filter(random, rows, fields)
        rows = list(filter(holds, rows))
    if plain := random.random() < 0.2:
        keys = columns = request["select"] = random.sample(list(fields), random.randint(1, 3))
    else:
        rows, keys, columns = _random_groups(random, rows, fields, request)
    sortable = list(fields) if plain else columns
    order = [
        (name, random.choice(["asc", "desc"]))
        for name in random.sample(sortable, min(len(sortable), random.randint(0, 2)))
    ]
    request["order_by"] = [{"field": name, "direction": direction} for name, direction in order]
    for name, direction in reversed(order + [(key, "asc") for key in keys if order or not plain]):
        present = sorted((r for r in rows if r[name] is not None), key=lambda r: r[name], reverse=direction == "desc")
        rows = present + [row for row in rows if row[name] is None]
    total = len(rows)
    if random.random() < 0.4:
        request["limit"], request["offset"] = random.choice([0, 1, 3, 500]), random.choice([0, 0, 2, 400])
        rows = rows[request["offset"] :][: request["limit"]]
    return request, [[spelt(row[name]) for name in columns] for row in rows], total
