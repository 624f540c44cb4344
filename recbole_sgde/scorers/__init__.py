"""What a fit leaves: arrays, and a function from histories to ranked items."""
