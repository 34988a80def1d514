"""From the user's arrays, frames and labels to the numbers that models work on."""
