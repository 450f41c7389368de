"""Errors and losses, as plain functions of tensors."""
