"""What a network's parameters imply for rows: gaps summed or integrated out, and drawn."""
