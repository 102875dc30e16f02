"""The card template, and each recipe's and starter's own part of its card."""
