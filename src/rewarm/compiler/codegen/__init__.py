"""Steps as kernel source."""
