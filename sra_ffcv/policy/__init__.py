"""What is done to each sample: operators, ranges, magnitudes and keyed random draws."""
