"""Changes of variables for NUTS. A poor one costs speed, never correctness."""
