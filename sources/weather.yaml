# yaml-language-server: $schema=../contracts/declaration.schema.json
description: Hourly weather at the three New York airports, August 2013.

partitions:
  daily: {start: 2013-08-01, end: 2013-09-01}

schema:
  observed_at: timestamp
  temp_f: decimal(5,2)?
  humidity: decimal(5,2)?
  wind_mph: number?
  precip_in: decimal(4,2)
identity: [observed_at]
source_field: airport

defaults:
  required: false          # an airport that is down leaves a gap, and doesn't fail the day
  missing: unavailable     # and so does a file that hasn't arrived
  window: observed_at      # each file holds the month; a partition keeps its own day
  expect_rows: 24          # a day with fewer hours is partial
  file: {path: "sources/weather/{slot}.csv", null_values: [NA]}
  columns: {observed_at: time_hour, temp_f: temp, humidity: humid, wind_mph: wind_speed, precip_in: precip}

slots:
  EWR: {}
  JFK: {}
  LGA: {}

integration:
  results:
    mean_temperature: {kind: query, metric: temp_f, aggregation: avg, group_by: airport}
