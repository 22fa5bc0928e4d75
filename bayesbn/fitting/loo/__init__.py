"""LOO and WAIC, and the repair of influential rows."""
