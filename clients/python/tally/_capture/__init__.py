"""Turns a PyTorch function into a graph for tally's engine. docs/development.md has a tour."""
