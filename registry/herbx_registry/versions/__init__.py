"""Model versions: their records, MLflow's copy of them, and the gates before approval."""
