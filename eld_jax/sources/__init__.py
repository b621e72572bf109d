"""Find, sample and read images, without decoding them."""
