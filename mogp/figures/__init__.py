"""Figures of fitted models, on inputs and outputs that have been checked. No window or pyplot state is involved."""
