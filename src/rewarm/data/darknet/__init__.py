"""Darknet's data sets and augmentation."""
