"""Ray: start-up, distributed training and distributed simulation."""
