"""Collections as Dagster assets, sensors and schedules. Only this package imports Dagster."""
