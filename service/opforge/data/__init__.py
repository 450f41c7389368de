"""The dataset model, its readers and writer, and the examples that training draws from it."""
