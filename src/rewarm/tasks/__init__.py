"""Host-side work before and after a prediction."""
