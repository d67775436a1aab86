"""What a retraining run found, for `launch`, `show`, `diff` and MLflow."""
