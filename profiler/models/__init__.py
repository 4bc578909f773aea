"""Estimates of what a machine cannot tell: its power draw and its price."""
