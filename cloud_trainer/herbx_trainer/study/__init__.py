"""Recipes × folds × random seeds, scored side by side. Only the workers import torch."""
