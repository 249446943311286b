"""Models as plain data. Nothing here imports torch or touches a device."""
