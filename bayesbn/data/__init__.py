"""From a user's table to coded rows and design matrices."""
