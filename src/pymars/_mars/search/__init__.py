"""The search for the next terms. It solves weighted least squares and knows no other loss."""
