"""The flags of waifu2x's two programs, translated."""
