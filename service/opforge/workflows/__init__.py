"""The few functions that join data, training, tracking and the cluster."""
