"""The deterministic, policy-gated engine."""
