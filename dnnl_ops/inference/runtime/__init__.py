"""Builds plans from the IR, checks them against PyTorch, and runs them."""
