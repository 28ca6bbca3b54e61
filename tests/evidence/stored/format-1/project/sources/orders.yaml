schema:
  id: integer
  amount: decimal(10,2)
  weight: number?
  paid: boolean?
  day: date?
  at: timestamp?
  note: string?
  extra: json?
identity:
- id
slots:
  east:
    file:
      path: data/east/{partition}.csv
    missing: unavailable
    required: true
  west:
    file:
      path: data/west/{partition}.csv
    missing: unavailable
    required: false
partitions:
  daily:
    start: '2026-01-01'
    end: '2026-01-05'
integration:
  results:
    total:
      kind: query
      source_name: orders
      metric: amount
      aggregation: sum
