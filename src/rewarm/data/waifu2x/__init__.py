"""waifu2x's training pairs."""
