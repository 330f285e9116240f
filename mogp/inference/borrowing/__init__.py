"""Outputs with few values or none, predicted from their neighbours."""
