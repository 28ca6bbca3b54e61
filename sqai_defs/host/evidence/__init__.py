"""What the ledger holds: records, executions and seals, and their upkeep."""
