"""Model versions, their approval and their rollout. MLflow records; a signature authorises."""
