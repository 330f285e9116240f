"""A fitted regression as a TensorFlow graph that needs neither mogp nor GPflow.

Fits predict eagerly, with a path for each family and much NumPy. For a graph, every posterior is first rewritten as
networks y = W(x) f(x) + noise, so that one formula serves them all.
"""
