"""LINE: node vectors that keep first- and second-order proximity."""
